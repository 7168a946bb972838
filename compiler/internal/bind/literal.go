package bind

import (
	"encoding/json"
	"math/big"
	"regexp"
	"slices"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

func (s *scope) literal(c *pg.A_Const) value {
	switch v := c.Val.(type) {
	case *pg.A_Const_Ival:
		return s.constant(c, builtin("int4"), strconv.Itoa(int(v.Ival.Ival)))
	case *pg.A_Const_Fval:
		return s.number(c, v.Fval.Fval)
	case *pg.A_Const_Boolval:
		return s.constant(c, builtin("bool"), strconv.FormatBool(v.Boolval.Boolval))
	case *pg.A_Const_Bsval:
		return s.constant(c, builtin("bit"), v.Bsval.Bsval)
	case *pg.A_Const_Sval:
		return s.constant(c, builtin("unknown"), v.Sval.Sval)
	}
	return s.null(c, builtin("unknown"))
}

var basePrefix = regexp.MustCompile(`^[-+]?0[xXoObB]`)

func parseInteger(text string) (*big.Int, bool) {
	base := 10
	if basePrefix.MatchString(text) {
		base = 0
	}
	return new(big.Int).SetString(strings.ReplaceAll(text, "_", ""), base)
}

// number types a numeric literal that is not a small integer, and spells it as PostgreSQL 15 reads it.
func (s *scope) number(at node, text string) value {
	n, isInteger := parseInteger(text)
	switch {
	case !isInteger:
		return s.constant(at, builtin("numeric"), strings.ReplaceAll(text, "_", ""))
	case fits(n, 32):
		return s.constant(at, builtin("int4"), n.String())
	case fits(n, 64):
		return s.constant(at, builtin("int8"), n.String())
	}
	return s.constant(at, builtin("numeric"), n.String())
}

func fits(n *big.Int, bits int) bool {
	return n.IsInt64() && n.Int64()>>(bits-1) == n.Int64()>>63
}

// typeLiteral gives an untyped literal the type t.
func (s *scope) typeLiteral(v value, t typ) value {
	literal, ok := v.expr.(*ir.Const)
	switch {
	case !ok:
		return s.unsupported(v.at, "a value of type unknown that is not a literal is not supported", "cast it to text")
	case literal.Null:
		return s.null(v.at, t)
	case t.Kind == catalog.Pseudo:
		return s.invalid(v.at, "a literal cannot be read as type "+t.String(), "cast it to the type that it has")
	}
	text, valid := spelling(literal.Value, t)
	if !valid {
		remedy := ""
		if t.Base().Kind == catalog.Enum {
			remedy = suggest(literal.Value, t.Base().Labels)
		}
		return s.invalid(v.at, ir.QuoteLiteral(literal.Value)+" is not a valid "+t.String(), remedy)
	}
	typed := s.constant(v.at, t, text)
	s.checkLiteral(v.at, text, typed.expr.Type())
	return typed
}

var (
	integerBits = map[string]int{"int2": 16, "int4": 32, "int8": 64}
	decimalText = regexp.MustCompile(`(?i)^[-+]?(nan|inf|infinity|(\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(e[-+]?\d+)?|0[xob][\w.+-]+)$`)
	uuidText    = regexp.MustCompile(`(?i)^\{?([0-9a-f]{4}-?){8}\}?$`)
)

// spelling checks a literal of the types that are simple to check, and returns it in the usual form.
// The server checks the others at install.
func spelling(text string, t typ) (string, bool) {
	trimmed := strings.TrimSpace(text)
	switch {
	case t.Base().Kind == catalog.Enum:
		return text, slices.Contains(t.Base().Labels, text)
	case t.is("int2", "int4", "int8"):
		n, ok := parseInteger(trimmed)
		return n.String(), ok && fits(n, integerBits[t.Base().Name])
	case t.is("numeric", "float4", "float8"):
		return text, decimalText.MatchString(trimmed)
	case t.is("uuid"):
		return text, uuidText.MatchString(text)
	case t.is("json", "jsonb"):
		return text, json.Valid([]byte(text))
	case t.is("bool"):
		return booleanSpelling(strings.ToLower(trimmed))
	}
	return text, true
}

func booleanSpelling(text string) (string, bool) {
	switch text {
	case "t", "tr", "tru", "true", "y", "ye", "yes", "on", "1":
		return "true", true
	case "f", "fa", "fal", "fals", "false", "n", "no", "of", "off", "0":
		return "false", true
	}
	return text, false
}

// textOf returns the text of a constant that is not NULL, looking through casts that do not change it.
func textOf(e ir.Expr) (string, bool) {
	if cast, ok := e.(*ir.Cast); ok && cast.Implicit && cast.Result.Is("text") {
		e = cast.Args[0]
	}
	if c, ok := e.(*ir.Const); ok && !c.Null {
		return c.Value, true
	}
	return "", false
}
