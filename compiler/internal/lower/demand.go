package lower

import (
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/scalar"
	"github.com/trellisc/trellisc/ir"
)

// demand asks a relation for its rows that pass where, grouped by keys and reduced to partials.
type demand struct {
	where    []ir.Expr
	keys     []ir.Expr
	partials []partial
	// ends says of some keys, by position, that only the greatest (true) or least value matters among
	// the rows that agree in all other keys. An answer may put that value in place of each row's own.
	ends map[int]bool
}

// partial is a sum that is asked for.
type partial struct {
	ir.Partial
	name string
	// guards counts the leading conditions that are the user's FILTER. The rest may only be evaluated where those hold.
	guards int
}

func (p partial) pieces() []ir.Expr { return slices.Concat(p.Where, p.Factors) }

func (p partial) mapped(f func(ir.Expr) ir.Expr) partial {
	p.Where, p.Factors = scalar.Map(p.Where, f), scalar.Map(p.Factors, f)
	return p
}

// only returns p with just the pieces for which keep holds.
func (p partial) only(keep func(ir.Expr) bool) partial {
	drop := func(e ir.Expr) bool { return !keep(e) }
	p.guards = len(slices.DeleteFunc(slices.Clone(p.Where[:p.guards]), drop))
	p.Where, p.Factors = slices.DeleteFunc(slices.Clone(p.Where), drop), slices.DeleteFunc(slices.Clone(p.Factors), drop)
	return p
}

func (p partial) isCount() bool { return p.Of == nil && len(p.Where) == 0 && len(p.Factors) == 0 }

func (p partial) equal(other partial) bool {
	return p.Of == other.Of && slices.EqualFunc(p.Where, other.Where, ir.Equal) && slices.EqualFunc(p.Factors, other.Factors, ir.Equal)
}

func (p partial) column() *ir.Column {
	if len(p.Factors) > 0 || (p.Of != nil && p.Of.Result.Is("numeric")) {
		return &ir.Column{Name: p.name, Result: ir.Numeric}
	}
	return &ir.Column{Name: p.name, Result: ir.Bigint}
}

func (d demand) mapped(f func(ir.Expr) ir.Expr) demand {
	mapped := demand{keys: scalar.Map(d.keys, f), ends: d.ends}
	for _, condition := range d.where {
		mapped.where = append(mapped.where, scalar.Conjuncts(f(condition))...)
	}
	for _, p := range d.partials {
		mapped.partials = append(mapped.partials, p.mapped(f))
	}
	return mapped
}

func (d demand) exprs() []ir.Expr {
	exprs := slices.Concat(d.where, d.keys)
	for _, p := range d.partials {
		exprs = append(exprs, p.pieces()...)
	}
	return exprs
}

// feeds answers d straight from a node whose columns it reads.
func (d demand) feeds(from ir.Node) []ir.Feed {
	feed := ir.Feed{From: from, Keys: d.keys}
	for _, condition := range d.where {
		if !slices.ContainsFunc(feed.Where, func(e ir.Expr) bool { return ir.Equal(e, condition) }) {
			feed.Where = append(feed.Where, condition)
		}
	}
	for _, p := range d.partials {
		feed.Partials = append(feed.Partials, p.Partial)
	}
	return []ir.Feed{feed}
}

// demandOf is the reverse of feeds. The partials take their names from columns.
func demandOf(feed ir.Feed, columns []*ir.Column) demand {
	d := demand{where: feed.Where, keys: feed.Keys}
	for i, p := range feed.Partials {
		d.partials = append(d.partials, partial{Partial: p, name: columns[i].Name, guards: len(p.Where)})
	}
	return d
}

// cells is a side under construction: a demand, and the columns that will hold its answer.
type cells struct {
	demand
	side *ir.Side
	// sealed counts the leading keys that must not be reused for another purpose.
	sealed int
}

func newCells() *cells { return &cells{side: &ir.Side{}} }

// maxIndexed leaves room, within an index's 32 columns, for the keys that must be there.
const maxIndexed = 12

// key returns the column that holds e exactly as it is spelled.
func (c *cells) key(e ir.Expr) *ir.Column {
	for i, known := range c.keys[c.sealed:] {
		_, isEnd := c.ends[c.sealed+i]
		if key := c.side.Keys[c.sealed+i]; !isEnd && ir.Equal(known, e) && (!key.Indexed || key.Result.EqualMeansIdentical()) {
			return key.Column
		}
	}
	return c.addKey(columnFor(e), e, e.Type().Narrow() && len(c.keys) < maxIndexed)
}

func (c *cells) addKey(column *ir.Column, e ir.Expr, indexed bool) *ir.Column {
	c.keys, c.side.Keys = append(c.keys, e), append(c.side.Keys, ir.Key{Column: column, Indexed: indexed})
	return column
}

// partial returns the column that holds p, or nil if that is the row count.
func (c *cells) partial(p partial) *ir.Column {
	if p.isCount() {
		return nil
	}
	if at := slices.IndexFunc(c.partials, p.equal); at >= 0 {
		return c.side.Partials[at]
	}
	c.partials, c.side.Partials = append(c.partials, p), append(c.side.Partials, p.column())
	return c.side.Partials[len(c.partials)-1]
}

// columnFor returns a column for the values of e, named after the first column that e reads.
func columnFor(e ir.Expr) *ir.Column {
	column := &ir.Column{Name: "value", Result: e.Type()}
	if read := ir.Columns(e); len(read) > 0 {
		column.Name, column.Of = read[0].Name, read[0].Of
		if _, plain := e.(*ir.Column); !plain && e.Type().Is("bool") {
			column.Name += "_test"
		}
	}
	return column
}

// hoist rewrites e to read columns of cells in place of its largest parts that
// pick accepts. A part that can fail is offered only if it is all of e and whole
// is set, as the rest of e may be what guards it.
func hoist(e ir.Expr, whole bool, pick func(ir.Expr) *cells) ir.Expr {
	return ir.Rewrite(e, func(part ir.Expr) ir.Expr {
		if !scalar.Has[*ir.Column](part) {
			return nil
		}
		if _, plain := part.(*ir.Column); !plain && !movable(part, whole && part == e) {
			return nil
		}
		if c := pick(part); c != nil {
			return c.key(part)
		}
		return nil
	})
}

func movable(part ir.Expr, whole bool) bool {
	if !part.Type().Storable() {
		return false
	}
	if whole {
		return true
	}
	// In a column, an explicit COLLATE would lose its rank, and an implicit cast would no longer be the server's choice.
	collated := scalar.Has[*ir.Collate](part) && !part.Type().Is("bool")
	return !scalar.CanFail(part) && !collated && ir.Written(part) == part
}

// into is the pick for hoisting into one side.
func (c *cells) into(ir.Expr) *cells { return c }
