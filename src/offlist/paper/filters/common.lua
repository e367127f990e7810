-- Functions that several filters use.

local common = {}

-- Exits pandoc with an error that offlist.paper.formats raises as a SourceError. `snippet` is the
-- source text by which the error finds its file and line.
function common.raise_error(snippet, message)
  io.stderr:write("\30", snippet, "\31", message, "\n")
  os.exit(1)
end

function common.make_raw_inline(text) return pandoc.RawInline(FORMAT, text) end
function common.make_raw_block(text) return pandoc.RawBlock(FORMAT, text) end
function common.get_caption(element) return pandoc.utils.blocks_to_inlines(element.caption.long) end
function common.get_width_fraction(image) return tonumber(image.attributes.width:sub(1, -2)) / 100 end

function common.get_first_sentence(inlines)
  local sentence = pandoc.Inlines {}
  for index, inline in ipairs(inlines) do
    sentence:insert(inline)
    local next_inline = inlines[index + 1]
    if inline.t == "Str" and inline.text:match("%.$") and next_inline and next_inline.t ~= "Str" then break end
  end
  return sentence
end

function common.contains_type(element, element_type)
  local has_match = false
  element:walk {[element_type] = function() has_match = true end}
  return has_match
end

-- Returns whether each cell is one run of text.
function common.has_only_simple_cells(element)
  for _, row in ipairs(element.head.rows .. (element.bodies[1] or {body = {}}).body) do
    if #row.cells < #element.colspecs then return false end -- merged cells
    for _, cell in ipairs(row.cells) do
      local block = cell.contents[1]
      if #cell.contents > 1 or block and block.t ~= "Plain" and block.t ~= "Para" then return false end
    end
  end
  local has_display_formula = false
  element:walk {Span = function(span) has_display_formula = has_display_formula or span.classes:includes("equation") end}
  return not has_display_formula and not pandoc.List {"Note", "Image", "LineBreak"}:find_if(function(element_type)
    return common.contains_type(element, element_type)
  end)
end

-- Only a short table of plain text can float. Any other may span pages.
function common.is_short_table(element)
  return #element.bodies == 1 and #element.bodies[1].body <= 24 and #element.foot.rows == 0
    and #pandoc.utils.stringify(element) < 2500 and common.has_only_simple_cells(element)
end

return common
