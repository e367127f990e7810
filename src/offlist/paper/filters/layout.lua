-- Format-specific output for Markdown, HTML, Word and typst. LaTeX uses latex.lua instead.

local columns, common = require "columns", require "common"
local make_raw_inline, make_raw_block = common.make_raw_inline, common.make_raw_block
local IS_TYPST, IS_GFM, IS_HTML = FORMAT == "typst", FORMAT == "gfm", FORMAT == "html"
local TEXT_WIDTH = 6.3 -- inches, as in images.py
local MAX_STICKY_INLINES = 80 -- about 40 words
-- Pandoc 3.9 writes these names, which typst 0.15 no longer has.
local SYMBOL_BY_REMOVED_NAME = {
  sect = "∩", ["sect.big"] = "⋂", ["sect.sq"] = "⊓", ["sect.double"] = "⋒", ["minus.circle"] = "⊖",
  ["times.circle"] = "⊗", ["times.circle.big"] = "⨂", ["dot.circle"] = "⊙", ["dot.circle.big"] = "⨀",
  ["eq.circle"] = "⊜", ["dash.circle"] = "⊝", ["bracket.l.double"] = "⟦", ["bracket.r.double"] = "⟧",
}

local function enclose(function_name, block) return {make_raw_block("#" .. function_name .. "["), block, make_raw_block("]")} end

local function render_equation(element)
  local formula, label, number = element.content[1], element.identifier, element.attributes.number
  if IS_TYPST then return {formula, make_raw_inline(label == "" and "" or " <" .. label .. ">")} end
  if IS_HTML then return pandoc.Span({formula, pandoc.Span("(" .. number .. ")")}, {label, {"equation"}}) end
  formula.text = formula.text .. "\n\\qquad (" .. number .. ")"
  return IS_GFM and formula or pandoc.Span(formula, {label})
end

local function replace_removed_symbol_names(formula)
  local source = pandoc.write(pandoc.Pandoc(pandoc.Plain(formula)), "typst", {wrap_text = "none"}):gsub("\n$", "")
  local replaced = source:gsub('([^"]*)("?[^"]*"?)', function(code, quoted_text)
    return code:gsub("%a[%a.]*", SYMBOL_BY_REMOVED_NAME) .. quoted_text
  end)
  return replaced ~= source and make_raw_inline(replaced) or nil
end

local function render_span(element)
  local class, attributes = element.classes[1], element.attributes
  if class == "equation" then
    return render_equation(element)
  elseif class == "reference" then
    local name = attributes.name == "" and "" or attributes.name .. "\u{a0}"
    if IS_TYPST then
      return {pandoc.Str(name), make_raw_inline("#ref(<" .. attributes.to .. ">, supplement: none);")}
    end
    return pandoc.Link(name .. attributes.number, "#" .. attributes.to)
  elseif class == "token" then
    return pandoc.Code(pandoc.utils.stringify(element))
  elseif IS_HTML and class == "number" then
    -- As a list of pairs, since Lua orders a table's keys differently from run to run.
    element.attributes = {{"data-about", attributes.about}, {"tabindex", "0"}}
    return element
  end
  return element.content
end

local function build_numbered_caption(element, name)
  local caption, number = common.get_caption(element), element.attributes.number
  element.attributes = {}
  if IS_TYPST or not number then return caption end
  return pandoc.Inlines {pandoc.Strong(name .. "\u{a0}" .. number .. "."), pandoc.Space()} .. caption
end

local function build_provenance_note(attributes)
  local note = pandoc.Inlines {}
  for name in attributes.tables:gmatch("[^ ]+") do
    note:extend {#note == 0 and pandoc.Str("Data:") or pandoc.Str(","), pandoc.Space()}
    note:insert(pandoc.Link(name, "data/" .. name))
  end
  note:extend(pandoc.Inlines((#note > 0 and ". " or "") .. "Code: " .. attributes.code .. "."))
  return pandoc.Div(pandoc.Plain(note), {class = "sources"})
end

local function render_figure(element)
  local image = element.content[1].content[1]
  image.caption = pandoc.utils.stringify(common.get_first_sentence(common.get_caption(element)))
  local caption = build_numbered_caption(element, "Figure")
  if IS_GFM then return {pandoc.Para(image), pandoc.Para(caption)} end
  element.caption.long = pandoc.Blocks {pandoc.Plain(caption)}
  element.content = {pandoc.Plain(image)}
  if IS_HTML and image.attributes.code then
    element.caption.long:insert(build_provenance_note(image.attributes))
    if columns.is_wide_image(image) then element.content = {pandoc.Div(element.content, {class = "wide"})} end
  end
  return IS_TYPST and columns.is_wide_image(image) and enclose("wide", element) or element
end

local function select_image_source(image)
  if IS_TYPST then
    local alt_text = pandoc.utils.stringify(image.caption):gsub('["\\]', "\\%0")
    local width = common.get_width_fraction(image) * TEXT_WIDTH
    return make_raw_inline(('#box(picture("%s", %.3fin, "%s"));'):format(image.attributes.typst, width, alt_text))
  end
  image.src, image.attributes = image.attributes[FORMAT], IS_GFM and {} or {width = image.attributes.width}
  return image
end

local function render_table(element)
  local is_short, is_wide = common.is_short_table(element), element.attributes.wide
  local caption = build_numbered_caption(element, "Table")
  element.caption.long = #caption > 0 and not IS_GFM and {pandoc.Plain(caption)} or {}
  if IS_HTML then
    element.caption.long = {}
    local caption_div = pandoc.Div(pandoc.Plain(caption), {class = "caption"})
    local label = element.identifier
    element.identifier = ""
    return pandoc.Div({caption_div, pandoc.Div(element, {class = "wide"})}, {label, {"table"}})
  elseif IS_TYPST then
    element.classes = #caption == 0 and {"typst:no-figure"} or {}
    return not is_short and enclose("running", element) or is_wide and enclose("wide", element) or element
  elseif IS_GFM then
    element.identifier = ""
    -- GitHub ends a cell at an unescaped pipe even inside code, where pandoc does not escape it.
    local function escape_pipes(code) return pandoc.Code((code.text:gsub("|", "\\|"))) end
    return {pandoc.Para(caption), element:walk {Code = escape_pipes}}
  end
  return element
end

local function render_div(element)
  local div_type = element.identifier == "refs" and "references" or element.classes[1]
  if IS_HTML then return end
  if FORMAT == "docx" then
    element.attributes["custom-style"] = div_type == "abstract" and "Abstract" or nil
    return element
  elseif IS_TYPST and (div_type == "references" or div_type == "abstract") then
    return pandoc.Blocks(make_raw_block("#" .. div_type .. "[")) .. element.content .. {make_raw_block("]")}
  end
  return element.content
end

local function render_header(header)
  local number, starts_appendices = header.attributes.number, header.attributes.starts
  header.attributes = {}
  if IS_TYPST then return starts_appendices and {make_raw_block("#show: appendices"), header} or header end
  header.content = pandoc.Inlines(number and number .. "\u{a0}\u{a0}" or "") .. header.content
  header.level = header.level + (FORMAT == "docx" and 0 or 1)
  return header
end

-- Keeps text on the page of the display formula that follows it. Otherwise a page break, and the
-- float at the top of the next page, could separate them. Moving a long text would leave a gap.
local function keep_with_formula(paragraph)
  local _, formula_index = paragraph.content:find_if(function(inline) return inline.mathtype == "DisplayMath" end)
  if not IS_TYPST or not formula_index or formula_index == 1 or formula_index > MAX_STICKY_INLINES then return end
  paragraph.content:insert(formula_index, make_raw_inline("]"))
  paragraph.content:insert(1, make_raw_inline("#block(sticky: true, width: 100%)["))
  return paragraph
end

local function render_front_matter(document)
  local meta = document.meta
  local authors = meta.people:map(function(author)
    return author.affiliation and author.name .. pandoc.Inlines " (" .. author.affiliation .. pandoc.Inlines ")"
      or author.name
  end)
  if IS_GFM then
    local byline = (authors .. {meta.date}):map(pandoc.Para)
    document.blocks = pandoc.Blocks(meta.title and pandoc.Header(1, meta.title) or {}) .. byline .. document.blocks
  elseif FORMAT == "docx" then
    document.meta = {title = meta.title, author = authors, date = meta.date}
  elseif IS_TYPST then
    local names = meta.author:map(pandoc.utils.stringify):map(pandoc.json.encode)
    meta.names = names:map(function(name) return pandoc.Inlines(make_raw_inline(name)) end)
    -- A figure before the first section does not float, and stays under the abstract.
    local _, first_header_index = document.blocks:find_if(function(block) return block.t == "Header" end)
    if meta.floats and first_header_index then
      document.blocks:insert(first_header_index, make_raw_block("#set figure(placement: auto)"))
    end
  end
  return document
end

function Pandoc(document)
  if IS_TYPST then document.blocks = columns.enclose_one_column_sections(document.blocks, "#one-column[", "]") end
  document = document:walk {Span = render_span, Cite = function(cite) return cite.content end}
  document = document:walk {Div = render_div}:walk {
    Figure = render_figure,
    Table = render_table,
    Header = render_header,
    Para = keep_with_formula,
    -- GitHub drops the anchors.
    Link = function(link) return IS_GFM and link.target:match("^#") and link.content or nil end,
  }
  return render_front_matter(document:walk {Image = select_image_source, Math = IS_TYPST and replace_removed_symbol_names or nil})
end
