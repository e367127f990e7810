-- Decides what does not fit in one column of a two-column page. typst and LaTeX apply the result
-- only if the template has more than one column.

local common = require "common"
local columns = {}

function columns.is_wide_image(image) return common.get_width_fraction(image) > 0.5 end

-- A table spans columns as a float, which cannot break across pages or leave a list or a quote.
local function needs_one_column(block)
  local has_match = false
  pandoc.Blocks(block):walk {Table = function(element)
    has_match = has_match or not common.is_short_table(element) or block.t ~= "Table" and element.attributes.wide ~= nil
  end}
  return has_match
end

-- Puts the raw blocks `opening` and `closing` around each run of sections that need one column:
-- the appendices, which are mostly tables, and any section with a table that cannot span columns.
function columns.enclose_one_column_sections(blocks, opening, closing)
  local sections, in_appendix = pandoc.List {{blocks = pandoc.Blocks {}}}, false
  for _, block in ipairs(blocks) do
    if block.t == "Header" and block.level == 1 then
      in_appendix = in_appendix or block.attributes.starts ~= nil
      sections:insert {blocks = pandoc.Blocks {}, is_one_column = in_appendix}
    end
    local section = sections[#sections]
    section.blocks:insert(block)
    section.is_one_column = section.is_one_column or needs_one_column(block)
  end
  local output = pandoc.Blocks {}
  for index, section in ipairs(sections) do
    local previous_section, next_section = sections[index - 1] or {}, sections[index + 1] or {}
    if section.is_one_column and not previous_section.is_one_column then output:insert(common.make_raw_block(opening)) end
    output:extend(section.blocks)
    if section.is_one_column and not next_section.is_one_column then output:insert(common.make_raw_block(closing)) end
  end
  return output
end

return columns
