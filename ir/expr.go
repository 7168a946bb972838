package ir

import "slices"

// Expr is a typed scalar expression. The variants in this file are all there are.
type Expr interface {
	// Type is the type of the value, with its modifier and collation.
	Type() Type
	operands() []Expr
	withOperands([]Expr) Expr
}

// Column is a named value of a relation or node. As an expression it is a
// reference to that value; two columns are the same only if their pointers are.
type Column struct {
	Name   string // a hint for generated names; it need not be unique
	Result Type
	// Of names the table or alias that the value comes from, where there is one.
	Of string
}

// Const is a literal or NULL.
type Const struct {
	Result Type
	Value  string // as the type's input function reads it; true or false for a boolean
	Null   bool
}

// Clock is now(). The other readings of the time are expressions over it.
type Clock struct{}

// Operands holds what every expression with operands has.
type Operands struct {
	Args   []Expr
	Result Type
}

// Call calls a function. EXTRACT, TRIM, AT TIME ZONE and the like are calls of
// the pg_catalog functions that the grammar turns them into.
type Call struct {
	Operands
	Func     Name
	ArgNames []string // parallel to Args when any argument is named; "" for a positional one
	Variadic bool     // the last argument is marked VARIADIC
	Strict   bool     // any NULL argument gives NULL
}

// Op applies a prefix operator to one operand, or an infix one to two.
type Op struct {
	Operands
	Operator Name
	Strict   bool
	// KeyType is set on a btree equality. Cast to it, with its collation, the
	// operands are equal under its default operator class exactly when Op holds.
	KeyType *Type
}

// Quantified is Args[0] Operator ANY (Args[1]), or ALL, over an array.
type Quantified struct {
	Operands
	Operator Name
	All      bool
}

// Cast converts Args[0] to Result.
type Cast struct {
	Operands
	// Implicit marks a cast that PostgreSQL adds by itself in this place.
	Implicit bool
}

// Collate is Args[0] COLLATE Collation.
type Collate struct {
	Operands
	Collation Name
}

// Case holds each WHEN condition followed by its result, and last the ELSE result.
type Case struct{ Operands }

// Row builds a record. With Names its fields have those names; with a
// composite Result it is a value of that type.
type Row struct {
	Operands
	Names []string
}

// Select takes one field of the composite Args[0].
type Select struct {
	Operands
	Field string
}

// Subscript indexes Args[0]. The other operands are the bounds present in Indexes, in order.
type Subscript struct {
	Operands
	Indexes []Index
}

// Index is one pair of brackets. One that is not a slice has only an upper bound.
type Index struct{ Slice, Lower, Upper bool }

// Form is an expression that SQL writes with keywords.
type Form struct {
	Operands
	Kind FormKind
}

// FormKind is the keyword of a Form, as SQL spells it.
type FormKind string

// The kinds of Form.
const (
	And             FormKind = "AND"
	Or              FormKind = "OR"
	Not             FormKind = "NOT"
	IsNull          FormKind = "IS NULL"
	IsNotNull       FormKind = "IS NOT NULL"
	IsTrue          FormKind = "IS TRUE"
	IsNotTrue       FormKind = "IS NOT TRUE"
	IsFalse         FormKind = "IS FALSE"
	IsNotFalse      FormKind = "IS NOT FALSE"
	DistinctFrom    FormKind = "IS DISTINCT FROM"
	NotDistinctFrom FormKind = "IS NOT DISTINCT FROM"
	Coalesce        FormKind = "coalesce"
	NullIf          FormKind = "nullif"
	Greatest        FormKind = "greatest"
	Least           FormKind = "least"
	Array           FormKind = "ARRAY"
)

// Type implements Expr.
func (c *Column) Type() Type { return c.Result }

// Type implements Expr.
func (c *Const) Type() Type { return c.Result }

// Type implements Expr.
func (*Clock) Type() Type { return Timestamptz }

// Type implements Expr.
func (o Operands) Type() Type { return o.Result }

func (*Column) operands() []Expr    { return nil }
func (*Const) operands() []Expr     { return nil }
func (*Clock) operands() []Expr     { return nil }
func (o Operands) operands() []Expr { return o.Args }

func (c *Column) withOperands([]Expr) Expr      { return c }
func (c *Const) withOperands([]Expr) Expr       { return c }
func (c *Clock) withOperands([]Expr) Expr       { return c }
func (e Call) withOperands(a []Expr) Expr       { e.Args = a; return &e }
func (e Op) withOperands(a []Expr) Expr         { e.Args = a; return &e }
func (e Quantified) withOperands(a []Expr) Expr { e.Args = a; return &e }
func (e Cast) withOperands(a []Expr) Expr       { e.Args = a; return &e }
func (e Collate) withOperands(a []Expr) Expr    { e.Args = a; return &e }
func (e Case) withOperands(a []Expr) Expr       { e.Args = a; return &e }
func (e Row) withOperands(a []Expr) Expr        { e.Args = a; return &e }
func (e Select) withOperands(a []Expr) Expr     { e.Args = a; return &e }
func (e Subscript) withOperands(a []Expr) Expr  { e.Args = a; return &e }
func (e Form) withOperands(a []Expr) Expr       { e.Args = a; return &e }

// Args returns the direct operands of e.
func Args(e Expr) []Expr { return e.operands() }

// Rewrite returns e with parts replaced, outermost first. Where replace
// returns nil, Rewrite goes on into that part's operands.
func Rewrite(e Expr, replace func(Expr) Expr) Expr {
	if e == nil {
		return nil
	}
	if replaced := replace(e); replaced != nil {
		return replaced
	}
	args := slices.Clone(e.operands())
	for i, arg := range args {
		args[i] = Rewrite(arg, replace)
	}
	if slices.Equal(args, e.operands()) {
		return e
	}
	return e.withOperands(args)
}

// Contains reports whether match holds for e or any part of it.
func Contains(e Expr, match func(Expr) bool) bool {
	if e == nil {
		return false
	}
	return match(e) || slices.ContainsFunc(e.operands(), func(arg Expr) bool { return Contains(arg, match) })
}

// Columns returns the columns that the expressions read, in order of first use.
func Columns(exprs ...Expr) []*Column {
	var columns []*Column
	seen := map[*Column]bool{}
	for _, e := range exprs {
		Contains(e, func(part Expr) bool {
			if c, ok := part.(*Column); ok && !seen[c] {
				seen[c], columns = true, append(columns, c)
			}
			return false
		})
	}
	return columns
}

// Equal reports whether a and b are the same expression over the same columns.
func Equal(a, b Expr) bool {
	if a == nil || b == nil || a == b {
		return a == b
	}
	return sameHead(a, b) && a.Type().String() == b.Type().String() &&
		slices.EqualFunc(a.operands(), b.operands(), Equal)
}

// sameHead compares everything but the operands and the type.
func sameHead(a, b Expr) bool {
	switch a := a.(type) {
	case *Const:
		b, ok := b.(*Const)
		return ok && a.Value == b.Value && a.Null == b.Null
	case *Clock:
		return is[*Clock](b)
	case *Call:
		b, ok := b.(*Call)
		return ok && a.Func == b.Func && a.Variadic == b.Variadic && slices.Equal(a.ArgNames, b.ArgNames)
	case *Op:
		b, ok := b.(*Op)
		return ok && a.Operator == b.Operator
	case *Quantified:
		b, ok := b.(*Quantified)
		return ok && a.Operator == b.Operator && a.All == b.All
	case *Cast:
		return is[*Cast](b)
	case *Collate:
		b, ok := b.(*Collate)
		return ok && a.Collation == b.Collation
	case *Case:
		return is[*Case](b)
	case *Row:
		b, ok := b.(*Row)
		return ok && slices.Equal(a.Names, b.Names)
	case *Select:
		b, ok := b.(*Select)
		return ok && a.Field == b.Field
	case *Subscript:
		b, ok := b.(*Subscript)
		return ok && slices.Equal(a.Indexes, b.Indexes)
	case *Form:
		b, ok := b.(*Form)
		return ok && a.Kind == b.Kind
	}
	return false
}

func is[T Expr](e Expr) bool {
	_, ok := e.(T)
	return ok
}

// Written strips the implicit casts around e, which PostgreSQL would add again.
func Written(e Expr) Expr {
	for {
		cast, ok := e.(*Cast)
		if !ok || !cast.Implicit {
			return e
		}
		e = cast.Args[0]
	}
}
