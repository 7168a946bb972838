package gogen

import (
	"fmt"
	"strings"

	"github.com/trellisc/trellisc/ir"
)

// selectSQL has a column on each line, so that a new column is a small diff.
func (v *view) selectSQL() string {
	var sql strings.Builder
	sql.WriteString("SELECT")
	for i, c := range v.columns {
		if i > 0 {
			sql.WriteString(",")
		}
		sql.WriteString("\n  " + ir.QuoteIdent(c.Name))
		if c.cast {
			sql.WriteString("::" + c.wire.String())
		}
	}
	return sql.String() + "\nFROM " + v.Name.String()
}

// orderSQL is empty where no column of the key has an order.
func (v *view) orderSQL() string {
	var terms []string
	for _, c := range v.key {
		term := ir.QuoteIdent(c.Name)
		if c.cast {
			// The bare name would mean the result of the cast.
			term = ir.QuoteIdent(v.Name.Name) + "." + term
		}
		if c.Type.Sortable {
			terms = append(terms, term)
		}
	}
	if len(terms) == 0 {
		return ""
	}
	return "\nORDER BY " + strings.Join(terms, ", ")
}

func (v *view) whereSQL() string {
	if len(v.key) == 0 {
		return ""
	}
	terms := make([]string, len(v.key))
	for i, c := range v.key {
		terms[i] = c.matchSQL(fmt.Sprintf("$%d", i+1))
	}
	return "\nWHERE " + strings.Join(terms, "\n  AND ")
}

// matchSQL spells out IS NOT DISTINCT FROM, which no index serves.
func (c *column) matchSQL(parameter string) string {
	name := ir.QuoteIdent(c.Name)
	equal := c.equalSQL(name, parameter)
	if c.NotNull {
		return equal
	}
	isNull := "IS NULL"
	if c.Type.Base().Kind == ir.CompositeType {
		// IS NULL would also take a row of NULLs.
		isNull = "IS NOT DISTINCT FROM NULL"
	}
	return fmt.Sprintf("(%s OR (%s %s AND %s IS NULL))", equal, name, isNull, parameter)
}

func (c *column) equalSQL(name, parameter string) string {
	base := c.Type.Bare()
	if c.encodeAs != "" {
		parameter += "::text"
	}
	if c.cast && (c.encodeAs == "" || element(base).Is("money")) {
		parameter += "::" + c.wire.String()
	}
	if c.cast || c.encodeAs != "" {
		parameter += "::" + base.String()
	}
	operator := "="
	switch {
	case base.Kind == ir.EnumType && c.Type.Kind == ir.DomainType:
		// No operator takes a domain over an enum.
		name += "::" + base.String()
	case base.Kind == ir.BaseType && base.Name.Schema != ir.CatalogSchema:
		// Off the reader's search path, citext would silently be compared as text.
		operator = fmt.Sprintf("OPERATOR(%s.=)", ir.QuoteIdent(base.Name.Schema))
	}
	return name + " " + operator + " " + parameter
}
