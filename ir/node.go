package ir

// Node is a step of maintenance. It gives deltas: rows of key columns, a signed
// row count n, and partials, which are sums over the rows that n counts.
// The variants in this file, and Recursion, are all there are.
type Node interface {
	// Label names the node in generated SQL. It is a plain lower-case identifier.
	Label() string
	// Gives returns the key columns and partials of the node's deltas.
	Gives() (keys, partials []*Column)
}

// Labelled holds a node's label.
type Labelled struct{ Name string }

// Label implements Node.
func (l Labelled) Label() string { return l.Name }

// Source is a table that a view reads. Its deltas come from the table's log.
// It feeds only sides that have no other feed, so each of its occurrences has
// cells that a truncate can clear and a recompute can rewrite.
type Source struct {
	Labelled
	Table Name
	// Columns are the columns read, under their names in the table.
	Columns []*Column
	// Key lists the primary key if all its columns are read, and otherwise nothing.
	Key []*Column
	// Leaf is the partition that a row lies in; nil unless the table is partitioned.
	Leaf *Column
	// WholeRow is set when a new column of the table would change the view's result.
	WholeRow bool
	// Unique lists the table's keys, and Indexes the leading columns of its indexes, by name. They decide only what is stored.
	Unique, Indexes [][]string
}

// Constant is a list of rows that never changes.
type Constant struct {
	Labelled
	Columns []*Column
	Rows    [][]Expr
}

// Side is a table of cells: the rows of its feeds that agree on Keys, reduced
// to partials. The node that owns a side writes it. A side listed in View.Nodes
// has no owner, and hands its deltas on.
type Side struct {
	Labelled
	Feeds    []Feed
	Keys     []Key
	Partials []*Column

	// Partitioned sides are read a partition at a time: the cells that are equal
	// in Partition, in the order of Sort. Both are over the side's keys.
	Partitioned bool
	Partition   []*Column
	Sort        []Order
	// Locators are the keys by which a recompute finds cells and source rows.
	Locators []*Column

	// LookedUp sides have no table. Lookup, if set, is how the side's owner finds its cells.
	LookedUp bool
	Lookup   *Lookup
	// Sought lists the sets of keys by which lookups find stored cells, other than those that lead the side's own index.
	Sought [][]*Column
}

// Key is one column of what tells cells apart.
type Key struct {
	*Column
	// Indexed keys are compared by SQL equality, in the side's unique index. The
	// others are compared by their text, through one digest, so they may be of any
	// length or type, and 1.0 stays apart from 1.00.
	Indexed bool
}

// Feed turns the deltas of a node into contributions to a side's cells.
type Feed struct {
	From    Node
	Expands []Expand
	Where   []Expr
	// Keys and Partials are parallel to the side's.
	Keys     []Expr
	Partials []Partial
	// Uncounted feeds add to partials but not to n.
	Uncounted bool
	// Fallible is set when an expression can raise an error for some values.
	Fallible bool
}

// Expand joins each row to the rows that set-returning functions give for it.
type Expand struct {
	Calls      []TableCall
	Ordinality *Column
	// Outer keeps a row for which none of the functions' rows passes On.
	Outer bool
	On    Expr
}

// Partial is the sum, over the rows that pass Where, of Of times all Factors.
// A row with a NULL factor adds nothing.
type Partial struct {
	Of      *Column // a partial of the feeding node; nil for n
	Factors []Expr  // integers or finite numerics
	Where   []Expr
}

// Product joins the cells of two sides.
type Product struct {
	Labelled
	A, B *Side
	// On counts the join key's columns, which lead the keys of both sides.
	On int
	// Residual holds the rest of the join's condition, over the keys of both sides.
	Residual []Expr
	// NoA is the cell that an unmatched cell of B meets, and NoB likewise: U in
	// docs/architecture.md. Each is nil when those unmatched cells are dropped.
	NoA, NoB Unmatched
	Keys     []*Column // of A and B
	Partials []Pair
	// Computed are further keys, over those of both sides. They cannot fail, and spare a wide value from being handed on.
	Computed []Item
	// A Semi product gives each cell of A that has a match, once, and an Anti product each that has none.
	Semi, Anti bool
	// WitnessA and WitnessB, if set, find enough cells of a looked-up side to tell whether a key has any.
	WitnessA, WitnessB *Lookup
	Band               *Band
}

// Unmatched is the cell that one row of NULLs would make. It maps keys and
// partials to constants; a missing key is NULL and a missing partial zero.
type Unmatched map[*Column]Expr

// Pair is a partial of a product: one partial of each side, multiplied. Nil stands for n.
type Pair struct {
	*Column
	A, B *Column
}

// Group finishes aggregates, and gives a row for each group that has rows.
type Group struct {
	Labelled
	// Totals has a cell per group: T in docs/architecture.md. With no keys there is always one row.
	Totals *Side
	// Spelled lists keys in which Totals keeps 1.0 apart from 1.00. The group adds up the cells that
	// are equal in them, and gives the keys of one such cell, so that some row always has that spelling.
	Spelled []*Column
	// SpelledBy, if set, is a partial that counts the rows whose spelling is preferred.
	SpelledBy *Column
	// Finished are the aggregates that follow from the partials of Totals, and from Count, its n.
	Count    *Column
	Finished []Item
	// Pools hold what the other aggregates read, partitioned by group.
	Pools []*Pool
	// Results stores the rows given so far. It is nil without Pools and Spelled, when the old row follows from Totals.
	Results *Side
}

// Item gives a column its value.
type Item struct {
	*Column
	Expr Expr
}

// Pool is a count per group and value.
type Pool struct {
	Cells *Side
	// Least and Greatest receive the ends of Cells.Sort, by one index probe each. Either may be nil.
	Least, Greatest *Column
	// Collected aggregates are evaluated again over all cells of a touched group.
	Collected []Collected
}

// Collected is an aggregate over the keys of a pool's cells.
type Collected struct {
	*Column
	Call AggregateCall
}

// Window evaluates window functions again over each touched partition of Cells.
type Window struct {
	Labelled
	Cells   *Side
	Calls   []Windowed
	Results *Side // its keys are keys of Cells and columns of Calls
}

// Windowed is a window function over the keys of a side's cells.
type Windowed struct {
	*Column
	Call WindowCall
}

// Top reads the first rows of each touched partition of Cells from its index.
type Top struct {
	Labelled
	Cells         *Side
	Limit, Offset Expr // either may be nil
	WithTies      bool
	Results       *Side // its keys are keys of Cells
}

// Extremes keeps a cell for each partition of a source's rows, with their sums and the least or
// greatest of some values. Only when such a value is removed does it look for the next in the source.
type Extremes struct {
	Labelled
	Rows    *Side // looked up; its keys are those of Results
	Ends    []End
	Results *Side
}

// End is a key of which only one end matters.
type End struct {
	Key      *Column
	Greatest bool
	Lookup   *Lookup
}

// Timed is the product of a side and the clock.
type Timed struct {
	Labelled
	Cells *Side
	Keys  []*Column // the keys of Cells that are handed on, as all its partials are
	// Edges compare a key with the time. As time passes, only the cells between
	// the old and the new bound can change.
	Edges []Edge
	// Readings are values of the time alone. When one changes, every cell does.
	Readings []Item
}

// Edge is the boolean column Key Operator Bound, where Bound reads only the clock.
type Edge struct {
	*Column
	Key      *Column
	Operator string
	Bound    Expr
	// Lookup finds the cells between two bounds, if they are not stored.
	Lookup *Lookup
}

// Gives implements Node.
func (s *Source) Gives() (keys, partials []*Column) {
	if s.Leaf != nil {
		return append([]*Column{s.Leaf}, s.Columns...), nil
	}
	return s.Columns, nil
}

// Gives implements Node.
func (c *Constant) Gives() (keys, partials []*Column) { return c.Columns, nil }

// Gives implements Node.
func (s *Side) Gives() (keys, partials []*Column) {
	for _, key := range s.Keys {
		keys = append(keys, key.Column)
	}
	return keys, s.Partials
}

// Gives implements Node.
func (p *Product) Gives() (keys, partials []*Column) {
	for _, pair := range p.Partials {
		partials = append(partials, pair.Column)
	}
	keys = append(keys, p.Keys...)
	for _, item := range p.Computed {
		keys = append(keys, item.Column)
	}
	return keys, partials
}

// Gives implements Node.
func (g *Group) Gives() (keys, partials []*Column) {
	if g.Results != nil {
		return g.Results.Gives()
	}
	keys, _ = g.Totals.Gives()
	for _, item := range g.Finished {
		keys = append(keys, item.Column)
	}
	return keys, nil
}

// Gives implements Node.
func (w *Window) Gives() (keys, partials []*Column) { return w.Results.Gives() }

// Gives implements Node.
func (t *Top) Gives() (keys, partials []*Column) { return t.Results.Gives() }

// Gives implements Node.
func (e *Extremes) Gives() (keys, partials []*Column) { return e.Results.Gives() }

// Gives implements Node.
func (t *Timed) Gives() (keys, partials []*Column) {
	keys = append(keys, t.Keys...)
	for _, edge := range t.Edges {
		keys = append(keys, edge.Column)
	}
	for _, reading := range t.Readings {
		keys = append(keys, reading.Column)
	}
	return keys, t.Cells.Partials
}

// Sides returns the sides that feed n and that n writes.
func Sides(n Node) []*Side {
	switch n := n.(type) {
	case *Side:
		return []*Side{n}
	case *Product:
		return []*Side{n.A, n.B}
	case *Group:
		sides := []*Side{n.Totals}
		for _, pool := range n.Pools {
			sides = append(sides, pool.Cells)
		}
		return sides
	case *Window:
		return []*Side{n.Cells}
	case *Top:
		return []*Side{n.Cells}
	case *Timed:
		return []*Side{n.Cells}
	case *Extremes:
		return []*Side{n.Rows}
	case *Recursion:
		return n.sides()
	}
	return nil
}

// Source returns the table that feeds s directly, or nil.
func (s *Side) Source() *Source {
	if len(s.Feeds) != 1 {
		return nil
	}
	source, _ := s.Feeds[0].From.(*Source)
	return source
}

// Exprs returns every expression of f.
func (f Feed) Exprs() []Expr {
	var exprs []Expr
	for _, expand := range f.Expands {
		for _, call := range expand.Calls {
			exprs = append(exprs, call.Call)
		}
		if expand.On != nil {
			exprs = append(exprs, expand.On)
		}
	}
	exprs = append(append(exprs, f.Where...), f.Keys...)
	for _, partial := range f.Partials {
		exprs = append(append(exprs, partial.Where...), partial.Factors...)
	}
	return exprs
}
