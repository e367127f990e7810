-- Rejects markup that some format would drop, and resolves the title, the authors and the date.

local common = require "common"
local raise_error, stringify = common.raise_error, pandoc.utils.stringify
local FRONT_MATTER_KEYS = pandoc.List {"title", "author", "authors", "date", "overrides"}
local MARKDOWN_EQUIVALENTS = {
  cite = "[@key]", citep = "[@key]", citet = "@key", ref = "@label", eqref = "@label",
  textbf = "**words**", emph = "*words*", textit = "*words*", footnote = "^[words]",
  begin = "$$\\begin{aligned} … \\end{aligned}$$ for formulas",
}

local function check_raw_element(element)
  local text = element.text
  if element.format == "tex" then
    local blocks = pandoc.read(text, "latex+raw_tex").blocks
    -- Pandoc has applied the macros already: what remains is a definition or a macro's plain text.
    if #blocks == 0 and text:match("^\\%a*[Dd]e[fc]") or #blocks == 0 and text:match("^\\%a+command") then
      return {}
    elseif element.t == "RawInline" and not text:find("\\") then
      return pandoc.utils.blocks_to_inlines(blocks) .. pandoc.Inlines(text:match(" ?$"))
    end
    local equivalent = MARKDOWN_EQUIVALENTS[text:match("^\\(%a+)") or ""] or "it in Markdown, or put it in `code`"
    local command = text:match("^\\begin%b{}") or text:match("^\\%a+") or text:match("[^\n]*")
    raise_error(text, "Raw LaTeX " .. command .. " would be dropped by the other formats. Write " .. equivalent .. ".")
  end
  local first_line = text:match("[^\n]*")
  raise_error(text, first_line .. " is raw " .. element.format .. ", which the other formats would drop. "
    .. "Write it in Markdown, or put it in `code`.")
end

-- Accepts a tracked change of Word, as pandoc imports it, and removes comments.
local function accept_tracked_change(span)
  local class = span.classes[1]
  if class == "deletion" or class == "comment-start" or class == "comment-end" then return {} end
  if class == "insertion" or class == "paragraph-insertion" then return span.content end
  if class == "paragraph-deletion" then
    raise_error("paragraph-deletion",
      "A tracked change deletes this paragraph break: join the two paragraphs, and remove the .paragraph-deletion span.")
  end
end

local function reject_styling(element)
  local snippet = element.attributes.style and "style=" or element.attributes.color and "color="
    or element.classes:includes("mark") and ".mark"
  if snippet then
    raise_error(snippet, "The attribute " .. snippet .. " would be dropped. Write *words* or **words** instead.")
  end
end

local function reject_footnotes(inlines, location)
  inlines:walk {Note = function(note)
    raise_error(stringify(note.content), "A footnote in " .. location .. " would be dropped: move it into the body text.")
  end}
end

-- An image is a figure only in a paragraph of its own. Elsewhere its caption would be dropped.
local function check_inline_image(image)
  if #image.caption > 0 or image.identifier ~= "" then
    local file_name = pandoc.path.filename(image.src):gsub("%%20", " ")
    raise_error(file_name,
      "Figure " .. file_name .. " needs a caption and a paragraph of its own. Write any other image as ![](path).")
  end
end

local function normalize_author(entry)
  if pandoc.utils.type(entry) ~= "table" then return {name = entry} end
  for key in pairs(entry) do
    if key ~= "name" and key ~= "affiliation" or not entry.name then
      raise_error(key .. ":", "Invalid author entry at key `" .. key .. "`; expected `name` and an optional `affiliation`.")
    end
  end
  return entry
end

-- Precedence: the config (`overrides`), then the front matter, then the first level-1 heading.
local function resolve_metadata(document)
  local meta, overrides = document.meta, document.meta.overrides or {}
  for key in pairs(meta) do
    if not FRONT_MATTER_KEYS:includes(key) then
      raise_error(key .. ":", "Unknown front matter key `" .. key .. "`; expected title, author or date.")
    end
  end
  local heading, heading_index = document.blocks:find_if(function(block) return block.level == 1 end)
  if heading then document.blocks:remove(heading_index) end
  local title = overrides.title or meta.title or heading and heading.content
  if title then reject_footnotes(title, "the title") end
  local authors = overrides.authors or meta.authors or meta.author or pandoc.List {}
  authors = (pandoc.utils.type(authors) == "List" and authors or pandoc.List {authors}):map(normalize_author)
  document.meta = {
    title = title,
    pagetitle = pandoc.Inlines(stringify(title or "Untitled")),
    people = authors,
    author = authors:map(function(author) return author.name end),
    date = overrides.date or meta.date,
    floats = overrides.floats ~= false,
  }
  local iso_date = document.meta.date and pandoc.utils.normalize_date(stringify(document.meta.date))
  if iso_date then
    local year, month, day = iso_date:match("(%d+)-(%d+)-(%d+)")
    document.meta.day = {year = year, month = month, day = day}
  end
  return document
end

function Pandoc(document)
  document = document:walk {Span = accept_tracked_change}
  document = document:walk {RawInline = check_raw_element, RawBlock = check_raw_element}
  document:walk {Span = reject_styling, Div = reject_styling}
  document:walk {
    traverse = "topdown",
    Figure = function(figure) return reject_footnotes(figure.caption.long, "a caption"), false end,
    Image = check_inline_image,
    Header = function(header) reject_footnotes(header.content, "a heading") end,
    Table = function(element)
      element.bodies = {}
      reject_footnotes(element, "a table's caption or header")
    end,
    Str = function(text)
      local note = text.text:match("%[%^[^%]]+%]")
      if note then raise_error(note, "Footnote " .. note .. " has no definition.") end
    end,
    -- Text from the corpus or the config may resemble markup, so it is not checked.
    Span = function(span) return nil, not span.classes:includes("text") end,
  }
  return resolve_metadata(document)
end
