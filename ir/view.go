package ir

// Program is the result of one compile. A view comes after the views that it reads.
type Program struct {
	Views []*View
}

// View is one maintained view.
type View struct {
	Name Name
	// Query is the view's SELECT as the user wrote it. Words is the same without its layout, letter case and comments.
	Query, Words string
	Declared
	ReadThrough []PlainView
	Inlined     Inlining
	Sources     []*Source
	// ReliedOn lists the keys without which the result would be wrong. The install and the audit check them.
	ReliedOn []UniqueKey
	// Nodes lists every node after the nodes that feed it.
	Nodes  []Node
	Target Target
	// Lookups lists every lookup that pages make, and Savings the indexes that would allow more.
	Lookups []*Lookup
	Savings []Saving
	// Repeatable is set when Query gives the same rows, digit for digit, however
	// PostgreSQL plans it, so that verify may compare the target with it.
	Repeatable bool
	// Concurrent is set when pages may run side by side and commit in any order.
	Concurrent bool
}

// PlainView is a view whose query was written into a maintained one. The install checks it against the server's.
type PlainView struct {
	Name       Name
	Columns    []string // the names given after the view's own, if any
	Query      string
	SearchPath []string
	// HasStar is set when Query would read a column that its tables gained later.
	HasStar bool
}

// UniqueKey is a primary key or a unique constraint.
type UniqueKey struct {
	Table   Name
	Columns []string
}

// Declared holds what SET statements before a view say about it.
type Declared struct {
	// SearchPath lists the schemas in which Query's names are looked up, without pg_catalog.
	SearchPath []string
	// Settings are the declared settings that expressions depend on, such as
	// TimeZone and lc_monetary, sorted by name. An empty TimeZone stands for the
	// zone of the session that installs the view.
	Settings []Setting
	// ClockTick is how often workers advance the clock, as an interval; empty for the default.
	ClockTick string
	// RowSecurityOff accepts sources that have row security.
	RowSecurityOff bool
	// TakeOver lets the target replace a plain or materialized view of its name.
	TakeOver bool
	// Live makes the view's name a plain view that is always exact. Its table is then NAME_stored.
	Live bool
	// ReadSourcesOff stores every side, so that ordinary pages read no source.
	ReadSourcesOff bool
	// Store and LookUp name the sources for which the file overrules the choice of what to store.
	Store, LookUp []Name
	// Attached lists what the file puts on the view: indexes, grants, comments and policies.
	Attached []Attachment
}

// Setting is a configuration parameter, under PostgreSQL's own spelling of its name.
type Setting struct {
	Name, Value string
}

// Target is the table that has the view's name.
type Target struct {
	From    Node
	Where   []Expr
	Columns []Output
	// Keyed is set when Key, a list of indexes into Columns, is unique. A keyed
	// target with an empty Key has at most one row.
	Keyed bool
	Key   []int
}

// Output is one column of the target.
type Output struct {
	Name    string
	Type    Type
	NotNull bool
	Expr    Expr // over the columns of Target.From
	// Fallible is set when Expr can raise an error for some values.
	Fallible bool
}
