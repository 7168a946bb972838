package ir

import (
	"regexp"
	"strings"
)

// Printer writes expressions as SQL, on one line. It leaves out the implicit
// casts of operands, so that PostgreSQL resolves each call as it does in the
// user's own query. The zero Printer names columns by their hints.
type Printer struct {
	// Leaf may spell a column, a constant or the clock. It returns "" to decline.
	Leaf func(Expr) string
	// Branch may spell an expression that has operands, as SQL that can stand beside any operator. It returns "" to decline.
	Branch func(Expr) string
}

// precedence is how tightly printed SQL holds together. It is coarser than
// PostgreSQL's own, so that a reader need not know the finer points.
type precedence int

const (
	logical precedence = iota
	comparison
	otherOperator
	additive
	multiplicative
	atom
)

// Expr returns e as SQL.
func (p Printer) Expr(e Expr) string {
	sql, _ := p.print(e)
	return sql
}

// Atom returns e as SQL that may stand beside any operator.
func (p Printer) Atom(e Expr) string { return p.atLeast(e, atom) }

// Conjunct returns e as SQL that may stand beside AND.
func (p Printer) Conjunct(e Expr) string { return p.atLeast(e, comparison) }

func (p Printer) atLeast(e Expr, floor precedence) string {
	sql, level := p.print(e)
	if level < floor {
		return "(" + sql + ")"
	}
	return sql
}

func (p Printer) operand(e Expr, floor precedence) string { return p.atLeast(Written(e), floor) }

func (p Printer) list(args []Expr, separator string, floor precedence) string {
	parts := make([]string, len(args))
	for i, arg := range args {
		parts[i] = p.operand(arg, floor)
	}
	return strings.Join(parts, separator)
}

// arms prints values that share one type. Their casts stay, as which arm comes first can decide that type.
func (p Printer) arms(args []Expr) string {
	parts := make([]string, len(args))
	for i, arg := range args {
		parts[i] = p.Expr(arg)
	}
	return strings.Join(parts, ", ")
}

func (p Printer) print(e Expr) (string, precedence) {
	spell := p.Branch
	if len(Args(e)) == 0 {
		spell = p.Leaf
	}
	if spell != nil {
		if sql := spell(e); sql != "" {
			return sql, atom
		}
	}
	switch e := e.(type) {
	case *Column:
		return QuoteIdent(e.Name), atom
	case *Const:
		return constant(e), atom
	case *Clock:
		return "now()", atom
	case *Call:
		return p.call(e), atom
	case *Op:
		return p.operator(e)
	case *Quantified:
		quantifier := " ANY ("
		if e.All {
			quantifier = " ALL ("
		}
		return p.argument(e.Operator, e.Args[0], additive) + " " + operatorName(e.Operator) + quantifier + p.arms(e.Args[1:]) + ")", comparison
	case *Cast:
		return p.Atom(e.Args[0]) + "::" + e.Result.String(), atom
	case *Collate:
		return "(" + p.Atom(e.Args[0]) + " COLLATE " + unqualified(e.Collation) + ")", atom
	case *Case:
		return p.choice(e), atom
	case *Row:
		return p.row(e), atom
	case *Select:
		return "(" + p.Expr(e.Args[0]) + ")." + QuoteIdent(e.Field), atom
	case *Subscript:
		return p.subscript(e), atom
	case *Form:
		return p.form(e)
	}
	return "", atom
}

var (
	plainInteger = regexp.MustCompile(`^[0-9]{1,9}$`)
	plainDecimal = regexp.MustCompile(`^[0-9]+\.[0-9]+$`)
)

func constant(c *Const) string {
	plain := c.Result.Kind == BaseType && len(c.Result.Modifiers) == 0
	switch {
	case c.Null && c.Result.Kind == DomainType:
		return "NULL::" + c.Result.Bare().String()
	case c.Null:
		return "NULL::" + c.Result.String()
	case plain && c.Result.Is("bool") && (c.Value == "true" || c.Value == "false"),
		plain && c.Result.Is("int4") && plainInteger.MatchString(c.Value),
		plain && c.Result.Is("numeric") && plainDecimal.MatchString(c.Value):
		return c.Value
	case plain && c.Result.Is("int8", "numeric", "float8") && plainInteger.MatchString(c.Value):
		return c.Value + "::" + c.Result.String()
	}
	return QuoteLiteral(c.Value) + "::" + c.Result.String()
}

// unqualified leaves out pg_catalog, which is searched first, unless the name is a keyword.
func unqualified(n Name) string {
	if n.Schema == CatalogSchema && (isPlainIdent(n.Name) || n.Name != strings.ToLower(n.Name)) {
		return QuoteIdent(n.Name)
	}
	return n.String()
}

func (p Printer) call(e *Call) string {
	if e.Func == Builtin("extract") && len(e.Args) == 2 {
		if field, ok := e.Args[0].(*Const); ok && !field.Null && isPlainIdent(field.Value) {
			return "extract(" + field.Value + " FROM " + p.operand(e.Args[1], logical) + ")"
		}
	}
	return unqualified(e.Func) + "(" + p.arguments(e.Func, e.Args, e.ArgNames, e.Variadic) + ")"
}

func (p Printer) arguments(function Name, args []Expr, names []string, variadic bool) string {
	parts := make([]string, len(args))
	for i, arg := range args {
		parts[i] = p.argument(function, arg, logical)
		if i < len(names) && names[i] != "" {
			parts[i] = QuoteIdent(names[i]) + " => " + parts[i]
		}
		if variadic && i == len(args)-1 {
			parts[i] = "VARIADIC " + parts[i]
		}
	}
	return strings.Join(parts, ", ")
}

// argument prints an operand of a function or operator. Hidden tables hold base types, and a user's routine
// may be overloaded on a domain, so a value of one is cast to the type that the routine takes.
func (p Printer) argument(routine Name, arg Expr, floor precedence) string {
	if written := Written(arg); routine.Schema != CatalogSchema && written.Type().Kind == DomainType {
		return p.Atom(written) + "::" + arg.Type().String()
	}
	return p.operand(arg, floor)
}

var likeOperators = map[string]string{"~~": "LIKE", "!~~": "NOT LIKE", "~~*": "ILIKE", "!~~*": "NOT ILIKE"}

func operatorName(n Name) string {
	if n.Schema != CatalogSchema {
		return "OPERATOR(" + QuoteIdent(n.Schema) + "." + n.Name + ")"
	}
	if keyword, ok := likeOperators[n.Name]; ok {
		return keyword
	}
	return n.Name
}

func (p Printer) operator(e *Op) (string, precedence) {
	name := operatorName(e.Operator)
	if len(e.Args) == 1 {
		return name + " " + p.argument(e.Operator, e.Args[0], atom), otherOperator
	}
	level, left, right := otherOperator, atom, atom
	switch name {
	case "=", "<>", "<", "<=", ">", ">=":
		level, left, right = comparison, otherOperator, otherOperator
	case "LIKE", "NOT LIKE", "ILIKE", "NOT ILIKE":
		level = comparison
	case "+", "-":
		level, left, right = additive, additive, multiplicative
	case "*", "/", "%":
		level, left = multiplicative, multiplicative
	default:
		if inner, ok := Written(e.Args[0]).(*Op); ok && inner.Operator == e.Operator && len(inner.Args) == 2 {
			left = otherOperator
		}
	}
	return p.argument(e.Operator, e.Args[0], left) + " " + name + " " + p.argument(e.Operator, e.Args[1], right), level
}

func (p Printer) choice(e *Case) string {
	var sql strings.Builder
	sql.WriteString("CASE")
	last := len(e.Args) - 1
	for i := 0; i < last; i += 2 {
		sql.WriteString(" WHEN " + p.Expr(e.Args[i]) + " THEN " + p.Expr(e.Args[i+1]))
	}
	if otherwise, ok := e.Args[last].(*Const); !ok || !otherwise.Null {
		sql.WriteString(" ELSE " + p.Expr(e.Args[last]))
	}
	return sql.String() + " END"
}

func (p Printer) row(e *Row) string {
	if e.Result.Base().Kind == CompositeType {
		return "ROW(" + p.arms(e.Args) + ")::" + e.Result.String()
	}
	if len(e.Names) == 0 {
		return "ROW(" + p.arms(e.Args) + ")"
	}
	// Only a subquery gives an anonymous record field names.
	fields := make([]string, len(e.Args))
	for i, arg := range e.Args {
		fields[i] = p.Expr(arg) + " AS " + QuoteIdent(e.Names[i])
	}
	return "(SELECT _record.*::record FROM (SELECT " + strings.Join(fields, ", ") + ") AS _record)"
}

func (p Printer) subscript(e *Subscript) string {
	sql := p.Expr(e.Args[0])
	if !is[*Column](e.Args[0]) {
		sql = "(" + sql + ")"
	}
	bounds := e.Args[1:]
	next := func(present bool) string {
		if !present {
			return ""
		}
		bound := bounds[0]
		bounds = bounds[1:]
		return p.Expr(bound)
	}
	for _, index := range e.Indexes {
		if index.Slice {
			sql += "[" + next(index.Lower) + " : " + next(index.Upper) + "]"
		} else {
			sql += "[" + next(true) + "]"
		}
	}
	return sql
}

func (p Printer) form(e *Form) (string, precedence) {
	keyword := string(e.Kind)
	switch e.Kind {
	case And, Or:
		return p.list(e.Args, " "+keyword+" ", comparison), logical
	case Not:
		return "NOT " + p.Atom(e.Args[0]), comparison
	case DistinctFrom, NotDistinctFrom:
		return p.list(e.Args, " "+keyword+" ", atom), comparison
	case Coalesce, NullIf, Greatest, Least:
		return keyword + "(" + p.arms(e.Args) + ")", atom
	case Array:
		if len(e.Args) == 0 {
			return "ARRAY[]::" + e.Result.String(), atom
		}
		return "ARRAY[" + p.arms(e.Args) + "]", atom
	default:
		return p.operand(e.Args[0], additive) + " " + keyword, comparison
	}
}

// Order returns the keys of an ORDER BY.
func (p Printer) Order(keys []Order) string {
	parts := make([]string, len(keys))
	for i, key := range keys {
		parts[i] = p.Expr(key.Expr) + key.Direction()
	}
	return strings.Join(parts, ", ")
}

// Direction returns what follows the key's expression in SQL; nothing for the defaults.
func (o Order) Direction() string {
	switch {
	case o.Descending && o.NullsFirst:
		return " DESC"
	case o.Descending:
		return " DESC NULLS LAST"
	case o.NullsFirst:
		return " NULLS FIRST"
	}
	return ""
}

// Aggregate returns a call of an aggregate.
func (p Printer) Aggregate(call AggregateCall) string {
	args, after := p.arguments(call.Func, call.Args, nil, call.Variadic), ""
	switch {
	case call.WithinGroup:
		after = " WITHIN GROUP (ORDER BY " + p.Order(call.Order) + ")"
	case len(call.Args) == 0:
		args = "*"
	case len(call.Order) > 0:
		args += " ORDER BY " + p.Order(call.Order)
	}
	if call.Distinct {
		args = "DISTINCT " + args
	}
	sql := unqualified(call.Func) + "(" + args + ")" + after + p.filter(call.Filter)
	if call.Then == nil {
		return sql
	}
	for _, arg := range call.Then.Args[1:] {
		sql += ", " + p.Expr(arg)
	}
	return unqualified(call.Then.Func) + "(" + sql + ")"
}

func (p Printer) filter(condition Expr) string {
	if condition == nil {
		return ""
	}
	return " FILTER (WHERE " + p.Expr(condition) + ")"
}

// Window returns a call of a window function.
func (p Printer) Window(call WindowCall) string {
	args := p.arguments(call.Func, call.Args, nil, false)
	if len(call.Args) == 0 && call.Func == Builtin("count") {
		args = "*"
	}
	var over []string
	if len(call.Partition) > 0 {
		over = append(over, "PARTITION BY "+p.arms(call.Partition))
	}
	if len(call.Order) > 0 {
		over = append(over, "ORDER BY "+p.Order(call.Order))
	}
	if frame := call.Frame; frame != nil {
		over = append(over, string(frame.Mode), "BETWEEN", p.bound(frame.Start), "AND", p.bound(frame.End))
		if frame.Exclude != "" {
			over = append(over, string(frame.Exclude))
		}
	}
	return unqualified(call.Func) + "(" + args + ")" + p.filter(call.Filter) + " OVER (" + strings.Join(over, " ") + ")"
}

func (p Printer) bound(b FrameBound) string {
	switch {
	case b.Direction == CurrentRow:
		return string(CurrentRow)
	case b.Offset == nil:
		return "UNBOUNDED " + string(b.Direction)
	}
	return p.Atom(b.Offset) + " " + string(b.Direction)
}
