-- Divides the text width among the columns of a wide table, which would otherwise overflow the page.
-- It sets the attribute `wide` on a table that does not fit in one column of a two-column page.

local common = require "common"
-- In characters: the width of a narrow page, of one column of a page, and of the space between cells.
local MAX_NATURAL_WIDTH, MAX_NARROW_WIDTH, COLUMN_GAP = 66, 44, 2

-- Returns, per column, the length of the longest cell and of the longest word (at most 16).
local function measure_columns(element)
  local cell_lengths, word_lengths = {}, {}
  for _, row in ipairs(element.head.rows .. (element.bodies[1] or {body = {}}).body) do
    for index, cell in ipairs(row.cells) do
      local text = pandoc.utils.stringify(cell.contents)
      cell_lengths[index] = math.max(cell_lengths[index] or 1, pandoc.text.len(text))
      for word in text:gmatch("%S+") do
        word_lengths[index] = math.max(word_lengths[index] or 1, math.min(pandoc.text.len(word), 16))
      end
    end
  end
  return cell_lengths, word_lengths
end

function Table(element)
  local widths, total_width, natural_width = {}, 0, 0
  for percent in (element.attributes.widths or ""):gmatch("[%d.]+") do table.insert(widths, tonumber(percent)) end
  if #widths > 0 and #widths ~= #element.colspecs then
    common.raise_error(element.attributes.widths,
      "`widths` has " .. #widths .. " values; expected " .. #element.colspecs .. ", one per column.")
  end
  element.attributes.wide = "true"
  if #widths == 0 then
    local cell_lengths, word_lengths = measure_columns(element)
    for index, spec in ipairs(element.colspecs) do
      local cell_length, word_length = cell_lengths[index] or 1, word_lengths[index] or 1
      natural_width = natural_width + cell_length + COLUMN_GAP
      widths[index] = word_length + COLUMN_GAP + 0.25 * math.min(cell_length - word_length, 100)
      element.colspecs[index] = {spec[1]} -- a grid table's own widths depend on its source's line length
    end
    if natural_width <= MAX_NATURAL_WIDTH and common.has_only_simple_cells(element) then
      element.attributes.wide = natural_width > MAX_NARROW_WIDTH and "true" or nil
      return element
    end
  end
  for _, width in ipairs(widths) do total_width = total_width + width end
  for index, width in ipairs(widths) do element.colspecs[index] = {element.colspecs[index][1], width / total_width} end
  return element
end
