package ir

// Order is one key of an ORDER BY, with the defaults spelled out.
type Order struct {
	Expr       Expr
	Descending bool
	NullsFirst bool
}

// Equal reports whether two keys sort by the same expression in the same way.
func (o Order) Equal(other Order) bool {
	return o.Descending == other.Descending && o.NullsFirst == other.NullsFirst && Equal(o.Expr, other.Expr)
}

// AggregateCall calls an aggregate over the rows of a group.
type AggregateCall struct {
	Func     Name
	Args     []Expr // none for count(*); the direct arguments of a WITHIN GROUP call
	Variadic bool
	Distinct bool
	Order    []Order
	// WithinGroup makes Order the aggregated arguments of an ordered-set aggregate.
	WithinGroup bool
	Filter      Expr // nil without FILTER
	// Then, if set, is a strict function applied to the result, which takes the place of its
	// first argument. It is how a result that no table could store becomes one that can be.
	Then *Call
}

// WindowCall calls a window function, or an aggregate over a window.
type WindowCall struct {
	Func      Name
	Args      []Expr // none for count(*)
	Filter    Expr
	Partition []Expr
	Order     []Order
	Frame     *Frame // nil for the default frame
}

// Frame is the frame clause of a window.
type Frame struct {
	Mode       FrameMode
	Start, End FrameBound
	Exclude    FrameExclusion
}

// FrameMode is the unit of a frame, as SQL spells it.
type FrameMode string

// The frame modes.
const (
	RowsFrame   FrameMode = "ROWS"
	RangeFrame  FrameMode = "RANGE"
	GroupsFrame FrameMode = "GROUPS"
)

// FrameBound is one end of a frame. Without an Offset, Preceding and Following are unbounded.
type FrameBound struct {
	Direction FrameDirection
	Offset    Expr
}

// FrameDirection says where a bound lies, as SQL spells it.
type FrameDirection string

// The directions of a frame bound.
const (
	Preceding  FrameDirection = "PRECEDING"
	CurrentRow FrameDirection = "CURRENT ROW"
	Following  FrameDirection = "FOLLOWING"
)

// FrameExclusion is what a frame leaves out, as SQL spells it; empty for nothing.
type FrameExclusion string

// The frame exclusions.
const (
	ExcludeCurrentRow FrameExclusion = "EXCLUDE CURRENT ROW"
	ExcludeGroup      FrameExclusion = "EXCLUDE GROUP"
	ExcludeTies       FrameExclusion = "EXCLUDE TIES"
)

// TableCall is one function in FROM, with the columns that it returns.
type TableCall struct {
	Call    *Call
	Columns []*Column
	// Defined is set when the query gives a column definition list, as
	// jsonb_to_recordset needs. Its names are those of Columns.
	Defined bool
}
