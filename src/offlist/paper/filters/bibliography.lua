-- Rejects content of references.bib that pandoc would drop, or that fails in a host document.

local raise_error = require("common").raise_error
local bibliography = {}
local MARKER = "\u{e000}"
-- These print nothing in LaTeX either.
local SILENT_COMMANDS = pandoc.List {"relax", "protect", "noopsort", "xspace", "allowbreak", "unskip", "ignorespaces"}
local PRINTED_FIELDS = pandoc.List {
  "author", "editor", "title", "booktitle", "journal", "journaltitle", "publisher", "institution",
  "school", "organization", "series", "address", "howpublished", "note",
}

local function read_bibliography() return io.open("references.bib"):read("a") end

-- Applies `transform` to `text` with its formulas masked, and then restores the formulas.
local function map_outside_formulas(text, transform)
  local formulas = {}
  local function mask_formula(formula)
    table.insert(formulas, formula)
    return "\0"
  end
  text = text:gsub("\\%$", "\1"):gsub("\\ensuremath%b{}", function(formula) return "$" .. formula .. "$" end)
  text = transform((text:gsub("%$[^$@]*%$", mask_formula)))
  return (text:gsub("\0", function() return table.remove(formulas, 1) end):gsub("\1", "\\$"))
end

local function is_dropped_command(name)
  local is_dropped = false
  local function check_raw_element(element)
    is_dropped = is_dropped or element.text:find("\\" .. name, 1, true) ~= nil
  end
  local is_parsed, document = pcall(pandoc.read, "x \\" .. name .. "{a}{b} x", "latex+raw_tex")
  if is_parsed then document:walk {RawInline = check_raw_element, RawBlock = check_raw_element} end
  return is_dropped and not SILENT_COMMANDS:includes(name)
end

-- Replaces each unknown command with a marker and runs citeproc. A marker in the output means
-- that a printed field of a cited entry contains the command.
function bibliography.reject_dropped_commands(document)
  local dropped_commands, index_by_command = {}, {}
  local function mark_command(name)
    if index_by_command[name] == nil then
      index_by_command[name] = is_dropped_command(name) and #dropped_commands + 1
      if index_by_command[name] then table.insert(dropped_commands, name) end
    end
    return index_by_command[name] and MARKER .. index_by_command[name] .. MARKER
  end
  local text = map_outside_formulas(read_bibliography(), function(part) return (part:gsub("\\(%a+)", mark_command)) end)
  if #dropped_commands == 0 then return end
  io.open("marked.bib", "w"):write(text):close()
  pandoc.utils.citeproc(pandoc.Pandoc(document.blocks, {bibliography = "marked.bib"})):walk {Div = function(entry)
    local id = entry.identifier:match("^ref%-(.*)")
    local index = id and pandoc.utils.stringify(entry):match(MARKER .. "(%d+)")
    if index then
      raise_error(id .. ",", "Entry " .. id .. " contains the unknown command \\" .. dropped_commands[tonumber(index)]
        .. ", which would be dropped. Replace it with its text.")
    end
  end}
end

-- A host document reads references.bib itself, and TeX rejects characters that pandoc accepts.
function bibliography.reject_unescaped_characters(cited_ids)
  for entry in read_bibliography():gmatch("@%a+%s*(%b{})") do
    local id = entry:match("^{%s*([^,%s]+)")
    for field, value in entry:gsub('=%s*"([^"]*)"', "={%1}"):gmatch("(%a+)%s*=%s*(%b{})") do
      local character
      map_outside_formulas(value:gsub("\\url%b{}", ""):gsub("\\href%b{}", ""), function(part)
        character = part:match("[^\\]([&_#%%])")
        return part
      end)
      if character and cited_ids:includes(id) and PRINTED_FIELDS:includes(field:lower()) then
        raise_error(id .. ",", "Field `" .. field .. "` of entry " .. id .. " contains an unescaped " .. character
          .. ", which fails in a thesis's LaTeX. Write \\" .. character .. ".")
      end
    end
  end
end

return bibliography
