-- Resolves cross-references and citations, and rejects undefined or duplicate labels. It also
-- assigns the numbers for Markdown, HTML and Word; LaTeX and typst do their own numbering.

local raise_error = require("common").raise_error
local NAME_BY_PREFIX = {sec = "Section", fig = "Figure", tbl = "Table", eq = "Equation"}
local targets, counts = {}, {fig = 0, tbl = 0, eq = 0}
local counters, in_appendix = {0, 0}, false -- the current section and subsection

local function sanitize_label(label)
  return (label:gsub("[^%w:_.-]", function(byte) return ("%02x"):format(byte:byte()) end))
end

local function register_target(element, name, number, title)
  local label = element.identifier
  if targets[label] then raise_error("#" .. label, "Duplicate label " .. label .. ".") end
  if label ~= "" then targets[label] = {name = name, number = number, title = title} end
  element.identifier, element.attributes.number = sanitize_label(label), number
  return element
end

local function make_numbering_filter(prefix)
  return function(element)
    if element.caption and #element.caption.long == 0 then return register_target(element) end
    counts[prefix] = counts[prefix] + 1
    return register_target(element, NAME_BY_PREFIX[prefix], tostring(counts[prefix]))
  end
end

local function number_section(header)
  header.level = math.max(1, header.level - 1) -- level 1 of the source is the title
  if header.level > 2 and not header.classes:includes("unnumbered") then
    header.classes:extend {"unnumbered", "unlisted"}
  end
  if header.classes:includes("unnumbered") then return register_target(header, nil, nil, header.content) end
  if header.classes:includes("appendix") and not in_appendix then
    counters, in_appendix, header.attributes.starts = {0, 0}, true, "appendices"
  end
  counters = header.level == 1 and {counters[1] + 1, 0} or {counters[1], counters[2] + 1}
  local section_number = in_appendix and string.char(64 + counters[1]) or counters[1]
  local number = table.concat({section_number, counters[2]}, ".", 1, header.level)
  return register_target(header, in_appendix and "Appendix" or NAME_BY_PREFIX.sec, number)
end

local function get_target(label)
  return targets[label] or raise_error(label, "Undefined label " .. label .. ".")
end

local function build_reference(citation, label)
  local target = get_target(label)
  local inlines = citation.prefix .. pandoc.Inlines(#citation.prefix > 0 and " " or "")
  if target.number then
    local name = citation.mode == "SuppressAuthor" and "" or target.name
    local attributes = {{"to", sanitize_label(label)}, {"name", name}, {"number", target.number}}
    inlines:insert(pandoc.Span({}, {"", {"reference"}, attributes}))
  else
    local title = target.title or raise_error(label, "Label " .. label .. " belongs to an unnumbered element.")
    inlines:insert(pandoc.Link(title, "#" .. sanitize_label(label)))
  end
  local needs_brackets = citation.mode == "AuthorInText" and #citation.suffix > 0
  return inlines .. (needs_brackets and pandoc.Inlines " [" .. citation.suffix .. pandoc.Inlines "]" or citation.suffix)
end

local function resolve_cite(cite, entry_by_id)
  local inlines, reference_count = pandoc.Inlines {}, 0
  for index, citation in ipairs(cite.citations) do
    local label = citation.id:gsub("^%a+:", string.lower)
    if NAME_BY_PREFIX[label:match("^(%a+):")] then
      reference_count = reference_count + 1
      inlines = inlines .. pandoc.Inlines(index == 1 and "" or index == #cite.citations and " and " or ", ")
        .. build_reference(citation, label)
    elseif not entry_by_id[citation.id] then
      raise_error("@" .. citation.id, "Citation @" .. citation.id .. " is not in references.bib.")
    end
  end
  if reference_count == #cite.citations then return inlines end
  if reference_count > 0 then
    local key = "@" .. cite.citations[1].id
    raise_error(key, "The brackets at " .. key .. " mix cross-references and citations. Use separate brackets.")
  end
end

function Pandoc(document)
  document.blocks = document.blocks:walk {
    traverse = "topdown",
    Header = number_section,
    Figure = make_numbering_filter("fig"),
    Table = make_numbering_filter("tbl"),
    Span = function(span)
      if span.classes:includes("equation") then return make_numbering_filter("eq")(span) end
      return nil, not span.classes:includes("text")
    end,
    Str = function(text)
      local label = text.text:match("#%a+:[%w_-]+")
      if label and NAME_BY_PREFIX[label:match("%a+")] then
        raise_error(label, "Label " .. label .. " is not attached to a heading, figure, table or formula.")
      end
    end,
  }
  document.meta.bibliography = "references.bib"
  local entry_by_id = {}
  for _, entry in ipairs(pandoc.utils.references(document)) do entry_by_id[entry.id] = entry end
  document = document:walk {
    Link = function(link)
      local label = link.target:match("^#(.*)")
      if label and get_target(label) then link.target = "#" .. sanitize_label(label) end
      return link
    end,
  }:walk {Cite = function(cite) return resolve_cite(cite, entry_by_id) end}
  require("bibliography").reject_dropped_commands(document)
  -- natbib needs each entry's authors and year, so cite each entry once more, in the metadata.
  local cited_ids = pandoc.List(pandoc.utils.references(document)):map(function(entry) return entry.id end)
  document.meta.cited = cited_ids:map(function(id)
    return {id = id, citation = pandoc.Inlines(pandoc.Cite({}, {pandoc.Citation(id, "AuthorInText")}))}
  end)
  document = pandoc.utils.citeproc(document)
  document.meta.bibliography = nil
  return document
end
