-- Attaches its label to each display formula, and normalizes TeX to what every format can typeset.

local raise_error = require("common").raise_error
local INNER_ENVIRONMENTS = {
  align = "aligned", flalign = "aligned", eqnarray = "aligned", split = "aligned", alignat = "alignedat",
  gather = "gathered", multline = "gathered",
}
-- TeX that pandoc accepts and then drops or misreads: a pattern, and its description.
local DROPPED_SYNTAX = {
  {"\\color%f[%A]", "\\color"},
  {"\\hline%f[%A]", "\\hline"},
  {"\\begin%s*{array}%s*{[^}]*|", "A vertical rule of an array"},
  {"matrix%*}%s*%[", "The alignment argument of a matrix"},
  {"%f[\\%%]%%", "The text after an unescaped %"},
}
-- Standard LaTeX commands that pandoc would rewrite. They alone do not cause a rewrite.
local STANDARD_COMMANDS = " left right le ge ne to gets frac tfrac dfrac lVert rVert lvert rvert mid cdots dots ldots "
  .. "text mathrm operatorname quad qquad begin end big Big bigl bigr Bigl Bigr top hat bar tilde "

local function convert_to_inner_environments(text)
  for outer, inner in pairs(INNER_ENVIRONMENTS) do
    text = text:gsub("(\\%a+){" .. outer .. "%*?}", "%1{" .. inner .. "}")
  end
  return (text:gsub("\\%a+{equation%*?}", ""):gsub("\\nonumber", ""):gsub("\\notag", ""))
end

local function normalize_formula(formula)
  local source = formula.text
  local label_command = source:match("\\label%f[%A]") or source:match("\\tag%f[%A]")
  if label_command then
    raise_error(source:match(label_command .. "[^\n]*"), "Write $$ … $$ {#eq:name} instead of " .. label_command .. ".")
  end
  for _, entry in ipairs(DROPPED_SYNTAX) do
    local index = source:find(entry[1])
    if index then
      raise_error(source:sub(index), entry[2] .. " in a formula would be dropped by some formats. Remove it.")
    end
  end
  formula.text = convert_to_inner_environments(source):match("^%s*(.-)%s*$")
  local html = pandoc.write(pandoc.Pandoc(pandoc.Plain(formula)), "html", {html_math_method = "mathml"})
  if not html:find("<math") then
    raise_error(source, "Not every format can typeset the formula " .. source:gsub("%s+", " ") .. ".")
  end
  -- Pandoc reads commands of many packages, and writes back only those of amsmath and amssymb.
  local parsed = pandoc.read((html:gsub("<annotation.-</annotation>", "")), "html").blocks[1]
  local rewritten = parsed and parsed.content[1].text or ""
  for command in formula.text:gmatch("\\(%a+)") do
    if not STANDARD_COMMANDS:find(" " .. command .. " ") and not rewritten:find("\\" .. command .. "%f[%A]") then
      formula.text = rewritten
    end
  end
  return formula
end

-- Removes `{#eq:name}`, with any spacing, from the inlines that start at `first_index`.
-- Returns the label and the text that directly follows it.
local function extract_label(inlines, first_index)
  local text = ""
  for last_index = first_index, math.min(first_index + 5, #inlines) do
    local inline = inlines[last_index]
    text = text .. (inline.t == "Str" and inline.text or (inline.t == "Space" or inline.t == "SoftBreak") and " " or "\0")
    local label, trailing_text = text:match("^%s*{%s*#([^%s}]+)%s*}([^%z]*)$")
    if label then
      for _ = first_index, last_index do inlines:remove(first_index) end
      return label, trailing_text
    end
  end
  return "", ""
end

local function label_equations(inlines)
  for index, formula in ipairs(inlines) do
    if formula.t == "Math" and formula.mathtype == "DisplayMath" then
      local label, trailing_text = extract_label(inlines, index + 1)
      if trailing_text:match("^[.,;]$") then
        formula.text = formula.text .. "\n" .. trailing_text
      elseif trailing_text ~= "" then
        inlines:insert(index + 1, pandoc.Str(trailing_text))
      end
      inlines[index] = pandoc.Span(formula, {label, {"equation"}})
    end
  end
  return inlines
end

function Pandoc(document)
  local cache, formulas = {}, pandoc.List {}
  local function normalize_with_cache(formula)
    if not cache[formula.text] then
      cache[formula.text] = normalize_formula(formula:clone()).text
      formulas:insert {source = formula.text, text = cache[formula.text]}
    end
    return pandoc.Math(formula.mathtype, cache[formula.text])
  end
  document = document:walk {Math = normalize_with_cache, Inlines = label_equations}
  document.meta.formulas = formulas -- for latex_limits.lua, whose errors quote the source
  return document
end
