// What the chapter's body needs for any number of columns. It precedes template.typ.

// An image at its printed width, but at most as wide as its column.
#let picture(path, width, alt) = layout(size => image(path, width: calc.min(width, size.width), alt: alt))

// A figure or a table that spans all columns, which only a float can do.
#let wide(body) = context if page.columns == 1 { body } else {
  let alignment = if figure.placement == none { top } else { figure.placement }
  set figure(placement: none)
  place(alignment, scope: "parent", float: true, block(width: 100%, body))
}

// Sections on one-column pages.
#let one-column(body) = context if page.columns == 1 { body } else {
  set page(columns: 1)
  body
}

// A display formula is scaled down if it leaves no room for its number.
#show math.equation.where(block: true): it => layout(size => {
  let width = measure(it).width
  if width <= size.width { it } else { scale(size.width / width * 100%, reflow: true, block(width: width, it)) }
})
