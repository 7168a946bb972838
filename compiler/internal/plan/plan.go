// Package plan is a view's query as relational algebra, with every name
// resolved and every expression typed. Binding produces it and lowering
// consumes it.
//
// A relation's columns are *ir.Column values, and an expression reads the
// columns of its node's inputs. A column that no input gives is a reference to
// an outer query. The two inputs of a join never share a column: a CTE or view
// that is read twice may be one shared Rel, under a Project for each use.
package plan

import "github.com/trellisc/trellisc/ir"

// View is a bound CREATE VIEW.
type View struct {
	Name        ir.Name
	Span        ir.Span // of the name
	Query       string  // the SELECT as written, without WITH [NO] DATA or a semicolon
	Declared    ir.Declared
	ReadThrough []ir.PlainView
	Inlined     ir.Inlining
	// Root gives the view's columns, parallel to Outputs.
	Root    Rel
	Outputs []Output
}

// Output is a column of a view as PostgreSQL would declare it.
type Output struct {
	Name    string
	Type    ir.Type
	NotNull bool
}

// Table is a table or a maintained view, as far as lowering needs it. All scans of one table share it.
type Table struct {
	Name    ir.Name
	Columns []ir.Field
	// Key lists the primary key as indexes into Columns. It is empty without
	// one, and for a deferrable one.
	Key []int
	// Unique lists the other unique constraints that are neither partial nor deferrable.
	Unique [][]int
	// Indexes lists the leading plain columns of each btree index that is not partial, those of keys included.
	Indexes     [][]int
	References  []Reference
	Partitioned bool
}

// Reference is a foreign key.
type Reference struct {
	Columns []int
	Table   ir.Name
}

// Rel is a relation. The variants in this file are all there are.
type Rel interface{ rel() }

// Item gives a column its value.
type Item struct {
	Column *ir.Column
	Expr   ir.Expr
}

// Scan reads a table. Columns is parallel to Table.Columns.
type Scan struct {
	Table   *Table
	Alias   string // the table's own name where the query gives none
	Columns []*ir.Column
	// WholeRow is set when the query uses the table's row as a value, so that a new column would change the result.
	WholeRow bool
	Span     ir.Span
}

// Values is a list of rows. A SELECT without FROM reads one row of no columns.
type Values struct {
	Columns []*ir.Column
	Rows    [][]ir.Expr
}

// OneRow returns a relation of one row and no columns.
func OneRow() Rel { return &Values{Rows: [][]ir.Expr{{}}} }

// Function is functions in FROM, side by side as in ROWS FROM. Set-returning
// functions in a select list become a Function joined laterally to their input.
type Function struct {
	Calls      []ir.TableCall
	Ordinality *ir.Column // nil without WITH ORDINALITY
	Span       ir.Span
}

// Filter keeps the rows of Input for which Where is true.
type Filter struct {
	Input Rel
	Where ir.Expr
}

// Project gives exactly Items. An item passes a column through by having it as both Column and Expr.
type Project struct {
	Input Rel
	Items []Item
}

// JoinKind says which inputs of a join keep their unmatched rows. RIGHT JOIN is Left with the inputs swapped.
type JoinKind int

// The kinds of join.
const (
	Inner JoinKind = iota
	Left
	Full
	// Semi keeps each row of Left that has a match, once, and Anti each that has none. Only On reads Right.
	// Rewriting makes them, and binding never does.
	Semi
	Anti
)

// Join gives the columns of Left, then those of Right. Right may read Left's columns, as LATERAL does.
type Join struct {
	Kind        JoinKind
	Left, Right Rel
	On          ir.Expr    // nil for a cross join
	Subqueries  []Subquery // the subqueries whose results On reads
	Span        ir.Span
}

// Aggregate gives the columns of Keys, Calls and Groupings. SELECT DISTINCT is an Aggregate without Calls.
type Aggregate struct {
	Input Rel
	Keys  []GroupKey
	Calls []AggregateItem
	// Sets lists the grouping sets as indexes into Keys. It is nil for a plain GROUP BY.
	Sets      [][]int
	Groupings []Grouping
	Span      ir.Span
}

// GroupKey is one key of an Aggregate. Its Column is new, even where Expr is a plain column.
type GroupKey struct {
	Item
	// Carried marks a column that the query may read because its table's primary key is grouped.
	Carried bool
}

// AggregateItem is an aggregate call and the column of its result.
type AggregateItem struct {
	// Spells marks a filtered count whose rows, if there are any, decide how the group's keys are spelled.
	Spells bool
	Column *ir.Column
	Call   ir.AggregateCall
	Span   ir.Span
}

// Grouping is a call of GROUPING over the Keys with these indexes.
type Grouping struct {
	Column *ir.Column
	Keys   []int
}

// Window gives the columns of Input, then those of Calls.
type Window struct {
	Input Rel
	Calls []WindowItem
	Span  ir.Span
}

// WindowItem is a window call and the column of its result.
type WindowItem struct {
	Column *ir.Column
	Call   ir.WindowCall
}

// Top keeps the first rows of each partition of Input. LIMIT has no Partition,
// and DISTINCT ON is a Limit of 1. An ORDER BY without either leaves no node.
type Top struct {
	Input     Rel
	Partition []ir.Expr
	Order     []ir.Order
	// Limit and Offset are bigint expressions that read no column, or nil.
	Limit, Offset ir.Expr
	WithTies      bool
	Span          ir.Span
}

// SetKind is a set operator.
type SetKind int

// The set operators.
const (
	Union SetKind = iota
	Intersect
	Except
)

// SetOp combines two relations, whose columns match Columns in order and, up to modifiers, in type.
type SetOp struct {
	Kind        SetKind
	All         bool
	Left, Right Rel
	Columns     []*ir.Column
	Span        ir.Span
}

// Recursive is a query of WITH RECURSIVE that reads itself. It gives the rows of Seed, then those that
// Step makes of them, then those that Step makes of these, and so on until a round gives none. Without
// All, a round leaves out rows that were given before. The columns of Seed and Step match Columns in
// order and in type. SEARCH and CYCLE are spelled out as columns.
type Recursive struct {
	ID         int
	Name       string
	All        bool
	Seed, Step Rel
	Columns    []*ir.Column
	Span       ir.Span
}

// Previous gives the rows of the last round of the nearest Recursive above it that has its ID, in
// whose Step it stands. Its Columns are parallel to that node's. It may be shared like a CTE.
type Previous struct {
	ID      int
	Columns []*ir.Column
	Span    ir.Span
}

// WithSubquery gives the columns of Input, then the result of a subquery for
// each row. It stands under the node whose expression held the subquery.
type WithSubquery struct {
	Input Rel
	Subquery
}

// SubqueryKind is the way an expression uses a subquery.
type SubqueryKind int

// The kinds of subquery. NOT IN and NOT EXISTS are a NOT over Result.
const (
	Scalar  SubqueryKind = iota // the value of Query's only column
	Exists                      // whether Query has a row
	Any                         // IN and ANY: Test, ORed over Query's rows
	All                         // ALL: Test, ANDed over Query's rows
	ArrayOf                     // ARRAY(Query): its first column, sorted by Order
)

// Subquery is a subquery in an expression, which reads Result in its place.
type Subquery struct {
	Kind   SubqueryKind
	Result *ir.Column
	Query  Rel
	Test   ir.Expr    // compares outer values with Query's columns
	Order  []ir.Order // over Query's columns
	Span   ir.Span
}

func (*Scan) rel()         {}
func (*Values) rel()       {}
func (*Function) rel()     {}
func (*Filter) rel()       {}
func (*Project) rel()      {}
func (*Join) rel()         {}
func (*Aggregate) rel()    {}
func (*Window) rel()       {}
func (*Top) rel()          {}
func (*SetOp) rel()        {}
func (*Recursive) rel()    {}
func (*Previous) rel()     {}
func (*WithSubquery) rel() {}
