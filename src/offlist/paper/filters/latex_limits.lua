-- Rejects valid Markdown for which pdflatex would fail, lose text or print a wrong symbol.

local raise_error, stringify = require("common").raise_error, pandoc.utils.stringify
local latex_limits = {}
local MAX_DEPTH_BY_TYPE = {BulletList = 4, OrderedList = 4, DefinitionList = 6, BlockQuote = 6}
local MAX_TOTAL_DEPTH, ALPHABET_LENGTH = 6, 26
local MAX_COLUMNS_BY_ENVIRONMENT = {gathered = 1, cases = 2}
local PACKAGE_BY_COMMAND = {
  cancel = "cancel", bcancel = "cancel", xcancel = "cancel", overbracket = "mathtools", underbracket = "mathtools",
}

-- Returns the first run of words without markup in `element`, which the source contains verbatim.
local function get_first_words(element)
  local words
  element:walk {traverse = "topdown", Inlines = function(inlines)
    local run = pandoc.List {}
    for _, inline in ipairs(inlines) do
      if inline.t ~= "Str" and inline.t ~= "Space" then break end
      run:insert(inline)
    end
    words = words or #run > 0 and stringify(run)
  end}
  return words or stringify(element)
end

-- `walk` visits the descendants of `parent`, and this filter only the outermost lists among them.
local function check_list_depth(parent, depth_by_type, total_depth)
  local function check_list(list)
    local depths = setmetatable({[list.t] = (depth_by_type[list.t] or 0) + 1}, {__index = depth_by_type})
    if depths[list.t] > MAX_DEPTH_BY_TYPE[list.t] or total_depth == MAX_TOTAL_DEPTH then
      raise_error(get_first_words(list), "This list or quote is nested too deeply for LaTeX: expected at most 4 bullet "
        .. "lists, 4 numbered lists and 6 levels in total.")
    elseif list.t == "OrderedList" and list.style:find("Alpha") and list.start + #list.content - 1 > ALPHABET_LENGTH then
      raise_error(get_first_words(list), "This lettered list continues past z, which fails in LaTeX. Number it.")
    end
    check_list_depth(list, depths, total_depth + 1)
    return list, false
  end
  local filter = {traverse = "topdown"}
  for list_type in pairs(MAX_DEPTH_BY_TYPE) do filter[list_type] = check_list end
  parent:walk(filter)
end

-- `description_by_type` lists the element types that must not occur in `content`.
local function reject_nested(content, location, description_by_type)
  local filter = {}
  for element_type, description in pairs(description_by_type) do
    filter[element_type] = function(element)
      if element.t == "Math" and element.mathtype == "InlineMath" then return end
      raise_error(element.t == "Math" and element.text or get_first_words(element),
        "LaTeX cannot typeset " .. description .. " in " .. location .. ": move it into the body text.")
    end
  end
  content:walk(filter)
end

local function check_nesting(blocks)
  local floats, display_formula = {Figure = "a figure", Table = "a table"}, {Math = "a display formula"}
  blocks:walk {
    Note = function(note)
      reject_nested(note.content, "a footnote", floats)
      reject_nested(note.content, "a footnote", {Note = "a footnote"})
    end,
    Table = function(element)
      reject_nested(element, "a table", floats)
      reject_nested(element.caption.long, "a caption", display_formula)
    end,
    Figure = function(figure) reject_nested(figure.caption.long, "a caption", display_formula) end,
    Header = function(header) reject_nested(header.content, "a heading", display_formula) end,
    DefinitionList = function(list)
      for _, item in ipairs(list.content) do
        reject_nested(item[1], "a definition's term", {Note = "a footnote", Math = "a display formula"})
      end
    end,
  }
end

local function has_double_script(text)
  local has_match = false
  local outer_level = text:gsub("\\%a+", "x"):gsub("\\.", "x"):gsub("%s", ""):gsub("%b{}", function(group)
    has_match = has_match or has_double_script(group:sub(2, -2))
    return "x"
  end)
  return has_match or outer_level:find("([_^]).%1") or outer_level:find("([_^]).[_^].%1") or outer_level:find("%^.'")
end

local function count_matches(text, pattern) return select(2, text:gsub(pattern, "")) end

local function check_structure(source, text)
  if has_double_script(text) then
    raise_error(source, "A double subscript or superscript fails in LaTeX. Group it with braces, as in x^{a^b}.")
  elseif count_matches(text, "\\left%f[%A]") ~= count_matches(text, "\\right%f[%A]") then
    raise_error(source, "An unpaired \\left or \\right fails in LaTeX. Write \\right. or \\left. for an invisible one.")
  end
  for environment, max_columns in pairs(MAX_COLUMNS_BY_ENVIRONMENT) do
    for body in text:gmatch("\\begin{" .. environment .. "}(.-)\\end{" .. environment .. "}") do
      -- Nested environments have their own columns.
      for row in body:gsub("\\begin.-\\end", ""):gsub("\\\\", "\0"):gsub("\\&", ""):gmatch("[^\0]+") do
        if count_matches(row, "&") >= max_columns then
          raise_error(source, "A row of " .. environment .. " has too many & for LaTeX. Use aligned instead.")
        end
      end
    end
  end
end

-- `source` is the formula as the author typed it, and `text` the normalized one.
local function check_formula(source, text, template)
  for command in text:gmatch("\\(%a+)") do
    local package = PACKAGE_BY_COMMAND[command]
    if package and not template.text:find("\\usepackage[^\n]*" .. package) then
      raise_error(source, "LaTeX lacks \\" .. command .. ": add \\usepackage{" .. package .. "} to " .. template.name .. ".")
    end
  end
  -- `characters` declares each character that has no LaTeX encoding as its code point.
  for _, code in utf8.codes(text) do
    if code > 127 and tostring(PANDOC_WRITER_OPTIONS.variables.characters):find(("‹U+%04X›"):format(code), 1, true) then
      raise_error(source, "pdflatex cannot typeset the symbol " .. utf8.char(code) .. ".")
    end
  end
  for command, argument in text:gsub("(\\math%a+)%s+(%w)", "%1{%2}"):gmatch("\\(%a+)%s*(%b{})") do
    local character = command:find("^text") and argument:gsub("\\.", ""):gsub("%$.-%$", ""):match("[_^&#]")
    if character then
      raise_error(source, "\\" .. command .. argument .. " contains an unescaped " .. character .. ", which fails in LaTeX.")
    elseif (command == "mathbb" or command == "mathcal") and argument:find("^{[%u%s]*[%l%d]") and argument ~= "{k}" then
      raise_error(source, "LaTeX prints a wrong symbol for \\" .. command .. argument .. ": the font has only capitals.")
    end
  end
  check_structure(source, text)
end

-- `template` has the `name` and the `text` of the format's template.
function latex_limits.check_document(document, template)
  check_list_depth(document.blocks, {}, 0)
  check_nesting(document.blocks)
  for _, formula in ipairs(document.meta.formulas) do check_formula(formula.source, formula.text, template) end
end

return latex_limits
