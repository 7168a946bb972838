package lower

import (
	"fmt"
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/internal/lib/naming"
	"github.com/trellisc/trellisc/ir"
)

// table is a source, with a column for each column of its table, read or not.
type table struct {
	*ir.Source
	all []*ir.Column
}

func (l *lowerer) table(t *plan.Table) *table {
	if at := slices.IndexFunc(l.tables, func(known *table) bool { return known.Table == t.Name }); at >= 0 {
		return l.tables[at]
	}
	label := l.sourceLabels.Take(naming.Slug(t.Name.Name, "source"), naming.Slug(t.Name.Schema+"_"+t.Name.Name, "source"))
	made := &table{Source: &ir.Source{Labelled: ir.Labelled{Name: label}, Table: t.Name}}
	for _, field := range t.Columns {
		made.all = append(made.all, &ir.Column{Name: field.Name, Result: field.Type})
	}
	made.Columns = made.all
	for _, index := range t.Key {
		made.Key = append(made.Key, made.all[index])
	}
	made.Unique, made.Indexes = columnNames(t, append(slices.Clone(t.Unique), t.Key)), columnNames(t, t.Indexes)
	if t.Partitioned {
		made.Leaf = &ir.Column{Name: "leaf", Result: ir.OID}
	}
	l.tables = append(l.tables, made)
	return made
}

// columnNames spells out those lists of a table's columns that are not empty.
func columnNames(t *plan.Table, lists [][]int) [][]string {
	var named [][]string
	for _, list := range lists {
		var names []string
		for _, i := range list {
			names = append(names, t.Columns[i].Name)
		}
		if names != nil {
			named = append(named, names)
		}
	}
	return named
}

func (l *lowerer) scan(scan *plan.Scan, d demand) []ir.Feed {
	t := l.table(scan.Table)
	t.WholeRow = t.WholeRow || scan.WholeRow
	columns := scalar.Bindings{}
	for i, column := range scan.Columns {
		columns[column] = t.all[i]
	}
	d = d.mapped(columns.Apply)
	if feeds := l.extremes(t.Source, d); feeds != nil {
		return feeds
	}
	return d.feeds(t.Source)
}

// finishSources narrows each source to the columns that are read. Reading a key that the view
// does not name would keep it from being widened or replaced.
func (l *lowerer) finishSources() {
	var exprs []ir.Expr
	for _, n := range l.view.Nodes {
		for _, side := range ir.Sides(n) {
			if side.Source() != nil {
				exprs = append(exprs, side.Feeds[0].Exprs()...)
			}
		}
	}
	read := scalar.SetOf(ir.Columns(exprs...)...)
	for _, t := range l.tables {
		t.Columns = nil
		for _, column := range t.all {
			if read[column] || t.WholeRow {
				t.Columns = append(t.Columns, column)
			}
		}
		if !t.WholeRow && !read.HasAll(t.Key) {
			t.Key = nil
		}
		l.view.Sources = append(l.view.Sources, t.Source)
	}
}

// maxIndexColumns is PostgreSQL's limit, less the hash and the digest.
const maxIndexColumns = 30

// connect completes a side with the feeds that answer its demand. It takes the first free label.
func (l *lowerer) connect(side *ir.Side, feeds []ir.Feed, labels ...string) *ir.Side {
	for _, feed := range feeds {
		feed = l.withoutClock(feed, side.Partials)
		// A source needs cells of its own, and a partitioned one cells that tell its leaves apart.
		if source, ok := feed.From.(*ir.Source); ok && (len(feeds) > 1 || source.Leaf != nil) {
			feed = l.ownCells(feed, side.Partials)
		}
		side.Feeds = append(side.Feeds, feed)
	}
	return l.complete(side, labels...)
}

func (l *lowerer) complete(side *ir.Side, labels ...string) *ir.Side {
	side.Labelled = l.label(labels...)
	indexed := len(side.Sort)
	for _, key := range side.Keys {
		l.checkStorable(key.Column)
		if key.Indexed {
			indexed++
		}
	}
	if indexed > maxIndexColumns {
		l.refuse(l.span, fmt.Sprintf("a join, GROUP BY or ORDER BY needs an index of more than %d columns", maxIndexColumns),
			"group by a primary key instead of by all the columns that follow from it")
	}
	if source := side.Source(); source != nil {
		l.sourceSides++
		side.Locators = locators(side, source)
	}
	return side
}

// ownCells stores what a feed gives in a side that hands it on, and returns the feed from that side.
func (l *lowerer) ownCells(feed ir.Feed, partials []*ir.Column) ir.Feed {
	c := newCells()
	if source, ok := feed.From.(*ir.Source); ok && source.Leaf != nil {
		c.key(source.Leaf)
	}
	c.where = feed.Where
	above := ir.Feed{From: c.side, Uncounted: feed.Uncounted}
	above.Keys = scalar.Map(feed.Keys, func(e ir.Expr) ir.Expr { return hoist(e, true, c.into) })
	for _, p := range demandOf(feed, partials).partials {
		above.Partials = append(above.Partials, ir.Partial{Of: c.partial(p)})
	}
	c.side.Feeds = c.feeds(feed.From)
	c.side.Feeds[0].Expands = feed.Expands
	l.add(l.complete(c.side, feed.From.Label(), feed.From.Label()+"_rows"))
	return above
}

// locators picks the keys by which a recompute finds cells and their rows: the
// table's key if the cells have it, else every key that is safe to compute and compare.
func locators(side *ir.Side, source *ir.Source) []*ir.Column {
	feed := side.Feeds[0]
	own := expanded(feed)
	own[source.Leaf] = true

	var safe, byKey []*ir.Column
	for i, e := range feed.Keys {
		t := e.Type().Base()
		listable := t.Sortable && (t.Kind == ir.EnumType || (t.Kind == ir.BaseType && t.Name.Schema == ir.CatalogSchema))
		if !listable || !scalar.Has[*ir.Column](e) || own.ReadBy(e) || scalar.CanFail(e) || spellsFloat(e) {
			continue
		}
		safe = append(safe, side.Keys[i].Column)
		column, plain := e.(*ir.Column)
		if plain && slices.Contains(source.Key, column) && slices.Index(feed.Keys, e) == i {
			byKey = append(byKey, side.Keys[i].Column)
		}
	}
	if len(byKey) > 0 && len(byKey) == len(source.Key) {
		return byKey
	}
	return safe
}

// spellsFloat reports whether e turns a float into text. That tells -0 from 0, which a recompute's JSON image cannot.
func spellsFloat(e ir.Expr) bool {
	return ir.Contains(e, func(part ir.Expr) bool {
		cast, ok := part.(*ir.Cast)
		return ok && scalar.IsText(cast.Result) && cast.Args[0].Type().Is("float4", "float8")
	})
}
