package ir

// Lookup finds the rows that a node has given so far, for some values of its keys. It is
// what takes the place of a table: a side that is LookedUp has its cells computed on demand.
type Lookup struct {
	Labelled
	Of Node
	// By lists the keys that are given. Without any, the lookup gives every row.
	By    []LookupKey
	Match Match
	// Prefix is set when the first rows of each key will do, in the order of First.
	// Only a side that a source feeds is read that way.
	Prefix   bool
	First    []Order
	WithTies bool
	// Index lists the leading columns of the source's index that serves it. It is nil where no source is read directly.
	Index []string
	// Where holds the conditions that are tested on the source itself, as they are safe on any of its rows.
	Where []Expr
	// Steps are the lookups that this one is made of, with keys parallel to By: one for each feed of a side, or one
	// for the cells of a group or a clock. A product has one for the side that it starts from.
	Steps []*Lookup
}

// LookupKey is a key of a node, and the type of the values that are sought in it.
type LookupKey struct {
	*Column
	Sought Type
}

// Match says which rows a lookup finds.
type Match int

// The ways to match.
const (
	MatchEqual   Match = iota // as a join does: NULL finds nothing
	MatchAlike                // as GROUP BY does: NULL finds NULL
	MatchBetween              // the one key lies between two bounds, of which a NULL one is open
)

// Band is a condition of a product without a join key, which compares a key of one side with a value of the other.
// When that value moves, only the cells between its old and new place can change.
type Band struct {
	Side *Side
	Key  *Column
	// Bound reads the other side. Above is set when the keys that pass are the greater ones.
	Bound Expr
	Above bool
	// Cancels is set when nothing else of the other side matters, so that a cell which passes before and after is unchanged.
	Cancels bool
}

// Saving is an index that the schema lacks, and with which a side would be looked up rather than stored.
type Saving struct {
	Side    *Side
	Table   Name
	Columns []*Column
}

// Results returns the side whose cells are the rows that n gives, if there is one.
func Results(n Node) *Side {
	switch n := n.(type) {
	case *Side:
		return n
	case *Group:
		return n.Results
	case *Window:
		return n.Results
	case *Top:
		return n.Results
	case *Extremes:
		return n.Results
	case *Recursion:
		return n.Results
	}
	return nil
}

// Stored returns the sides that have a table, each after those that it is computed from.
func (v *View) Stored() []*Side {
	var stored []*Side
	for _, n := range v.Nodes {
		sides := Sides(n)
		if results := Results(n); results != nil && Node(results) != n {
			sides = append(sides, results)
		}
		for _, side := range sides {
			if !side.LookedUp {
				stored = append(stored, side)
			}
		}
	}
	return stored
}

// Plain returns the column that e is, seen through casts that keep its order and leave an index on it usable.
func Plain(e Expr) *Column {
	cast, isCast := e.(*Cast)
	if !isCast {
		column, _ := e.(*Column)
		return column
	}
	from, to := cast.Args[0].Type(), cast.Result
	widens := (from.Is("int2") && to.Is("int4", "int8")) || (from.Is("int4") && to.Is("int8"))
	relabels := (from.Is("varchar") && to.Is("text")) || from.Bare().String() == to.String()
	if to.Kind != DomainType && (widens || relabels) {
		return Plain(cast.Args[0])
	}
	return nil
}

// Few reports whether t has only a handful of values.
func (t Type) Few() bool { return t.Is("bool") || t.Base().Kind == EnumType }

// Short reports whether every value of t fits an index.
func (t Type) Short() bool {
	base := t.Base()
	limited := base.Is("varchar", "bpchar") && len(base.Modifiers) == 1 && len(base.Modifiers[0]) <= 3 &&
		(len(base.Modifiers[0]) < 3 || base.Modifiers[0] <= "255")
	return t.Narrow() || limited || base.Is("float4", "float8", "interval", "timetz", "name")
}
