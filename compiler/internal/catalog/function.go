package catalog

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"
)

// FunctionKind says how a Function is called.
type FunctionKind int

// The kinds of function.
const (
	PlainFunction FunctionKind = iota
	Aggregate
	OrderedSetAggregate // hypothetical-set aggregates too
	WindowFunction
	Procedure
)

// Volatility is what a function declares about its result.
type Volatility int

// The volatilities. A function that declares none is volatile.
const (
	Volatile Volatility = iota
	Stable
	Immutable
)

// Function is an entry of pg_proc.
type Function struct {
	Object
	Kind FunctionKind
	// Args are the input parameters. A variadic one is last, with its array type.
	Args []*Type
	// ArgNames is parallel to Args, or empty if none has a name.
	ArgNames []string
	Defaults int // how many of the last Args have a default
	Variadic bool
	// DirectArgs counts the Args of an ordered-set aggregate that come before WITHIN GROUP.
	DirectArgs int
	// Result is record if there are several Outputs, and the type of the only one otherwise.
	Result     *Type
	Outputs    []Output // the OUT, INOUT and TABLE parameters
	ReturnsSet bool
	Strict     bool
	// Volatility is not read for an aggregate that has Support.
	Volatility Volatility
	// Support lists the transition and final functions of a user's aggregate.
	Support []*Function

	Language string   // in lower case
	Body     string   // the text after AS
	SQLBody  *pg.Node // a RETURN or BEGIN ATOMIC body, as in CreateFunctionStmt
	// Definition has, for a function in SQL or PL/pgSQL, the text that follows its name in CREATE FUNCTION,
	// the search path there, and what the relations in SQLBody were. It has no Select.
	Definition *Query
	// DefaultValues has the expression of each of Defaults, where there is a Definition.
	DefaultValues []*pg.Node
	// SearchPath is the one that a SET clause gives it, or nil.
	SearchPath []string
	// Settings names the parameters that the function's SET clauses fix, in lower case.
	Settings []string
	// Recent marks a built-in function that the oldest supported server lacks.
	Recent bool
}

// Output is one result column of a function. Name may be empty.
type Output struct {
	Name string
	Type *Type
}

// AddFunction puts f into s under f.Name, in place of any with the same arguments.
func (s *Schema) AddFunction(f *Function) *Function {
	f.Schema = s
	for _, old := range s.Functions[f.Name] {
		if slices.Equal(old.Args, f.Args) {
			*old = *f // operators and casts keep pointing at it
			return old
		}
	}
	s.Functions[f.Name] = append(s.Functions[f.Name], f)
	return f
}

// Drop takes f out of its schema.
func (f *Function) Drop() {
	f.Schema.Functions[f.Name] = slices.DeleteFunc(f.Schema.Functions[f.Name], func(other *Function) bool { return other == f })
}

// Move renames f or puts it into another schema.
func (f *Function) Move(to *Schema, name string) {
	f.Drop()
	f.Name = name
	to.AddFunction(f)
}

// Operator is an entry of pg_operator.
type Operator struct {
	Object
	Left, Right *Type // Left is nil for a prefix operator
	// Function gives the operator its result type, strictness and volatility. It
	// need not be in a schema's map, and may be nil only if Unknown is set.
	Function *Function
	// Equality marks the equality of the default btree operator family of its operands.
	Equality bool
}

// AddOperator puts o into s under o.Name, in place of any with the same operands.
func (s *Schema) AddOperator(o *Operator) *Operator {
	o.Schema = s
	o.Drop()
	s.Operators[o.Name] = append(s.Operators[o.Name], o)
	return o
}

// Drop takes o out of its schema.
func (o *Operator) Drop() {
	o.Schema.Operators[o.Name] = slices.DeleteFunc(o.Schema.Operators[o.Name], func(other *Operator) bool {
		return other.Left == o.Left && other.Right == o.Right
	})
}

// CastContext says where a cast applies. Each context admits the casts of those before it.
type CastContext int

// The contexts of a cast.
const (
	Implicit CastContext = iota
	Assignment
	Explicit
)

// Cast is an entry of pg_cast.
type Cast struct {
	From, To *Type
	Context  CastContext
	// Function is nil for a cast WITHOUT FUNCTION or WITH INOUT.
	Function *Function
	InOut    bool
}
