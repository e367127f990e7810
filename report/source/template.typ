#set document(
  title: [$pagetitle$],
  author: ($for(names)$$it$,$endfor$),
  date: $if(day)$datetime(year: int("$day.year$"), month: int("$day.month$"), day: int("$day.day$"))$else$none$endif$,
)
// For two columns, set `columns: 2`.
#set page(paper: "a4", columns: 1, margin: (x: 25mm, top: 25mm, bottom: 27mm), numbering: "1")
#set text(font: ("Libertinus Serif", "DejaVu Sans"), size: 11pt, lang: "en", region: "gb")
#set par(justify: true, leading: 0.6em, spacing: 1em)
#set enum(spacing: 0.8em)
#set list(spacing: 0.8em)
#show enum: set block(above: 0.9em, below: 0.9em)
#show list: set block(above: 0.9em, below: 0.9em)
#set math.equation(numbering: "(1)")
#show math.equation.where(block: true): set block(above: 0.9em, below: 0.9em)
#show math.equation.where(block: false): box
#show regex("\\([\\d.,]+–[\\d.,]+\\)"): box
#show raw: set text(font: ("DejaVu Sans Mono", "DejaVu Sans"), size: 0.98em)
#set heading(numbering: "1.1")
#show heading: set par(justify: false)
#show heading.where(level: 1): set text(size: 13.5pt)
#show heading.where(level: 1): set block(above: 1.6em, below: 0.9em)
#show heading.where(level: 2): set text(size: 11pt)
#show heading.where(level: 2): set block(above: 1.4em, below: 0.8em)

#set figure(gap: 0.6em)
#set place(clearance: 1.5em)
#show figure: set block(spacing: 1.5em)
#show figure.where(kind: table): set figure.caption(position: top)
#show figure.caption: it => block(width: 100%, sticky: it.position == top, align(left, text(size: 9.3pt, par(leading: 0.55em)[
  *#it.supplement~#context it.counter.display(it.numbering).* #it.body
])))
#set table(stroke: none, inset: (x: 4pt, y: 3.4pt))
#set table.hline(stroke: 0.4pt)
#show table: set text(size: 8.8pt, number-width: "tabular", hyphenate: false)
#show table: set par(justify: false, leading: 0.45em)
// A long run without spaces, from the corpus, may break anywhere.
#show table: it => { show regex("\\S{24,}"): run => run.text.clusters().map(box).join(); it }
#show table: it => block(stroke: (y: 0.8pt), inset: (y: 1.5pt), spacing: 0.6em, it)
#show raw.where(block: false): highlight.with(fill: luma(238))

// The filters and pandoc call these.
#let horizontalrule = line(start: (25%, 0%), end: (75%, 0%))
#let abstract(body) = block(inset: (x: 6%), below: 1.4em, text(size: 10pt, body))
#let references(body) = {
  set text(size: 9.3pt)
  set par(hanging-indent: 1.2em, justify: false, spacing: 0.75em)
  body
}
#let running(body) = {
  set figure(placement: none)
  show figure: set block(breakable: true)
  body
}
#let appendices(body) = {
  counter(heading).update(0)
  set heading(numbering: "A.1")
  // Tables stay under their headings, and a tall one continues on the next page.
  show figure.where(kind: table): set figure(placement: none)
  show figure.where(kind: table): set block(breakable: true)
  show figure.where(kind: table): it => layout(size => {
    block(width: 100%, breakable: measure(it, width: size.width).height > 6cm, it)
  })
  body
}

// As the first float, so that no other can rise above it.
#place(top, scope: "parent", float: true, clearance: 1.6em, block(width: 100%, align(center)[
  #set par(justify: false)
  #text(size: 19pt, weight: "bold", hyphenate: false)[$title$]

$for(people)$
  #box(inset: (x: 1em))[$it.name$$if(it.affiliation)$ \ #text(size: 9pt)[$it.affiliation$]$endif$]
$endfor$

  #[$date$]
]))

$body$
