-- Writes native LaTeX: a standalone document, a `fragment` for a host report or book, or the `bbl`.

local columns, common = require "columns", require "common"
local make_raw_inline, make_raw_block = common.make_raw_inline, common.make_raw_block
local MAX_UNBROKEN_CODE_LENGTH = 16
local is_fragment, label_prefix = false, ""

local function write_latex(inlines)
  local options = {wrap_text = "none", cite_method = PANDOC_WRITER_OPTIONS.cite_method}
  return (pandoc.write(pandoc.Pandoc(pandoc.Plain(inlines)), "latex", options):gsub("\n$", ""))
end

local function format_label(element)
  return element.identifier == "" and "" or "\\label{" .. label_prefix .. element.identifier .. "}"
end

local function prefix_identifier(element)
  if element.identifier ~= "" then element.identifier = label_prefix .. element.identifier end
  return element
end

-- The text fonts' letters and symbols, such as é and ×, are invalid in math mode.
local function render_formula(formula)
  formula.text = formula.text:gsub(utf8.charpattern, function(character)
    local code = utf8.codepoint(character)
    if code >= 0xA0 and code <= 0x24F or code >= 0x1E00 and code <= 0x203A then return "\\text{" .. character .. "}" end
  end)
  return formula
end

local function render_span(element)
  local class, attributes = element.classes[1], element.attributes
  if class == "equation" then
    local formula = element.content[1].text
    return make_raw_inline("\\begin{equation}" .. format_label(element) .. "\n\\offlistfit{" .. formula .. "}\n\\end{equation}")
  elseif class == "reference" then
    -- In a host document, an appendix is an ordinary section.
    local name = is_fragment and attributes.name == "Appendix" and "Section" or attributes.name
    return make_raw_inline((name == "" and "" or name .. "~") .. "\\ref{" .. label_prefix .. attributes.to .. "}")
  end
  return class == "token" and pandoc.Code(pandoc.utils.stringify(element)) or element.content
end

-- Returns a filter that wraps each word in `command`, so that lines can still break.
-- Pandoc's own output would need the package soul.
local function make_word_wrapper(command)
  return function(element)
    return element.content:walk {
      Str = function(word) return {make_raw_inline(command .. "{"), word, make_raw_inline("}")} end,
    }
  end
end

local function render_image(image)
  local path = (is_fragment and "\\offlistfolder " or "") .. image.attributes.latex
  return make_raw_inline(("\\includegraphics[width=\\offlistwidth{%.3f}]{%s}"):format(common.get_width_fraction(image), path))
end

local function format_caption(element)
  local caption = common.get_caption(element)
  return "\\caption[{" .. write_latex(common.get_first_sentence(caption)) .. "}]{" .. write_latex(caption) .. "}"
    .. format_label(element)
end

-- In a one-column layout, a starred float is the same as a plain one.
local function format_float(name, is_wide, content)
  local environment = is_wide and name .. "*" or name
  return "\\begin{" .. environment .. "}[!htbp]\\centering\n" .. content .. "\n\\end{" .. environment .. "}"
end

local function format_figure_content(element)
  return element.content[1].content[1].text .. "\n" .. format_caption(element)
end

local function mark_wide_figure(element)
  element.attributes.wide = columns.is_wide_image(element.content[1].content[1]) and "true" or nil
  return element
end

local function render_figure(element)
  return make_raw_block(format_float("figure", element.attributes.wide, format_figure_content(element)))
end

-- Pandoc's own tables are longtables, which can neither float nor stand in a two-column layout.
local function render_short_table(element)
  local column_types, lines = {}, {}
  for index, spec in ipairs(element.colspecs) do
    local alignment = ({AlignRight = {"r", "raggedleft"}, AlignCenter = {"c", "centering"}})[spec[1]]
      or {"l", "raggedright"}
    local paragraph_column = ">{\\%s\\arraybackslash\\hspace{0pt}}p{\\dimexpr%.3f\\linewidth-2\\tabcolsep}"
    column_types[index] = spec[2] and paragraph_column:format(alignment[2], spec[2] - 0.0005) or alignment[1]
  end
  for index, row in ipairs(element.head.rows .. element.bodies[1].body) do
    local cells = row.cells:map(function(cell) return write_latex(pandoc.utils.blocks_to_inlines(cell.contents)) end)
    -- \relax keeps the previous row's \tabularnewline from consuming a leading star.
    local rule = index == #element.head.rows and "\\midrule" or ""
    table.insert(lines, "\\relax " .. table.concat(cells, " & ") .. " \\tabularnewline" .. rule)
  end
  local tabular = "\\offlisttable\\begin{tabular}{" .. table.concat(column_types) .. "}\\toprule\n"
    .. table.concat(lines, "\n") .. "\n\\bottomrule\\end{tabular}"
  if #element.caption.long > 0 then
    return make_raw_block(format_float("table", element.attributes.wide, format_caption(element) .. "\n\\smallskip" .. tabular))
  end
  local environment = element.attributes.wide and "offlistwide" or "center"
  return make_raw_block("\\begin{" .. environment .. "}\n" .. tabular .. "\n\\end{" .. environment .. "}")
end

local function render_table(element)
  if element.attributes.short then return render_short_table(element) end
  if #element.caption.long > 0 then element.caption.short = common.get_first_sentence(common.get_caption(element)) end
  return {make_raw_block("{\\offlisttable"), prefix_identifier(element), make_raw_block("}")}
end

local function mark_short_table(element)
  element.attributes.short = common.is_short_table(element) and "true" or nil
  return element
end

-- Allows line breaks in long code: after a slash, and inside a long run without spaces.
local function render_code(code)
  if pandoc.text.len(code.text) <= MAX_UNBROKEN_CODE_LENGTH then return end
  local inlines, chunk, run_length = pandoc.Inlines {}, "", 0
  for character in code.text:gmatch(utf8.charpattern) do
    chunk, run_length = chunk .. character, character == " " and 0 or run_length + 1
    if character == "/" or run_length == MAX_UNBROKEN_CODE_LENGTH then
      inlines:extend {pandoc.Code(chunk), make_raw_inline("\\allowbreak{}")}
      chunk, run_length = "", 0
    end
  end
  return inlines .. {pandoc.Code(chunk)}
end

-- Unlike `verbatim`, these paragraphs wrap at any column width, and are valid in a footnote.
local function render_code_block(block)
  local lines = pandoc.List {"\\par\\smallskip{\\offlistcode"}
  for line in (block.text .. "\n"):gmatch("(.-)\n") do
    local code = pandoc.Code(line)
    lines:insert("\\strut" .. write_latex(render_code(code) or code) .. "\\par")
  end
  return make_raw_block(table.concat(lines, "\n") .. "}\\smallskip")
end

local function render_blocks(blocks)
  local output = pandoc.Blocks {}
  for _, block in ipairs(blocks) do
    if block.t == "Div" and block.identifier == "refs" then
      -- natbib prints the heading, and a host document has its own bibliography.
      if #output > 0 and output[#output].t == "Header" then output:remove() end
      if not is_fragment and #block.content > 0 then output:insert(make_raw_block("\\bibliography{chapter}")) end
    elseif block.t == "Div" and block.classes:includes("abstract") then
      output:extend(pandoc.Blocks(make_raw_block("\\begin{quote}\\small")) .. block.content
        .. {make_raw_block("\\end{quote}")})
    elseif block.t == "Div" then
      output:extend(block.content)
    else
      if block.t == "Header" and block.attributes.starts and not is_fragment then
        output:insert(make_raw_block("\\appendix"))
      end
      output:insert(block)
    end
  end
  return output
end

-- Writes the .bbl file, so that neither arXiv nor a reader has to run BibTeX.
local function render_bibliography(document)
  local natbib_labels, items = {}, pandoc.Blocks {}
  for _, entry in ipairs(document.meta.cited) do
    local authors, year = write_latex(entry.citation[1].content):match("^(.*) %(([^()]*)%)$")
    -- The braces keep natbib from parsing parentheses in a name as the year.
    natbib_labels[pandoc.utils.stringify(entry.id)] = "{" .. authors .. "}(" .. year .. ")"
  end
  -- A span only protects capitals, and its braces would hide an id from arXiv.
  document:walk {Span = function(span) return span.content end}:walk {Div = function(entry)
    local id = entry.identifier:match("^ref%-(.*)")
    if id then
      items:extend(pandoc.Blocks(make_raw_block("\\bibitem[" .. natbib_labels[id] .. "]{" .. id .. "}")) .. entry.content)
    end
  end}
  items:insert(1, make_raw_block("\\begin{thebibliography}{99}"))
  items:insert(make_raw_block("\\end{thebibliography}"))
  return pandoc.Pandoc(items)
end

-- Classes differ in where the abstract goes, so a template may position it, as the variable
-- `abstract`, and the figure that follows it, as `teaser`. Otherwise they stay in the body.
local function move_front_matter_to_variables(document, template)
  local blocks = document.blocks
  if template.text:find("$abstract$", 1, true) and blocks[1] and blocks[1].t == "Div" and blocks[1].classes:includes("abstract") then
    document.meta.abstract = blocks:remove(1).content
  end
  if template.text:find("$teaser$", 1, true) and blocks[1] and blocks[1].t == "Figure" then
    document.meta.teaser = pandoc.Blocks(make_raw_block(format_figure_content(blocks:remove(1))))
  end
  return document
end

function Pandoc(document)
  if document.meta.bbl then return render_bibliography(document) end
  is_fragment = document.meta.fragment
  local template = {name = is_fragment and "template-fragment.tex" or "template.tex"}
  template.text = io.open(template.name):read("a")
  require("latex_limits").check_document(document, template)
  if is_fragment then
    local cited_ids = pandoc.List(document.meta.cited):map(function(entry) return pandoc.utils.stringify(entry.id) end)
    require("bibliography").reject_unescaped_characters(cited_ids)
  end
  label_prefix = is_fragment and "offlist:" or ""
  -- A host document's running head has room only for the title up to its colon.
  document.meta.running = pandoc.Inlines(pandoc.utils.stringify(document.meta.pagetitle):match("[^:]*"))
  document.blocks = columns.enclose_one_column_sections(document.blocks, "\\offlistonecolumn", "\\offlistrestorecolumns")
  -- The marks depend on inline elements that the next pass replaces with raw LaTeX.
  document = document:walk {Figure = mark_wide_figure, Table = mark_short_table}:walk {
    Math = render_formula,
    Span = render_span,
    Image = render_image,
    Strikeout = make_word_wrapper("\\offliststruck"),
    Underline = make_word_wrapper("\\underline"),
    Link = function(link)
      link.target = link.target:gsub("^#", "#" .. label_prefix)
      return link
    end,
  }:walk {Code = render_code}
  return move_front_matter_to_variables(document, template):walk {
    Figure = render_figure,
    Table = render_table,
    Header = prefix_identifier,
    CodeBlock = render_code_block,
  }:walk {Blocks = render_blocks}
end
