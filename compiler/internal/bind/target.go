package bind

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"
)

// star expands *, t.* or (row).* into its fields. It reports whether they are
// only partly known, and whether n is one of those at all.
func (s *scope) star(n *pg.Node) (fields []field, open, starred bool) {
	if path := n.GetAIndirection(); path != nil && isStar(path.Indirection) {
		row := s.indirection(&pg.A_Indirection{Arg: path.Arg, Indirection: path.Indirection[:len(path.Indirection)-1]})
		fields = s.spread(row)
		return fields, fields == nil, true
	}
	ref := n.GetColumnRef()
	if ref == nil || !isStar(ref.Fields) {
		return nil, false, false
	}
	if row, found := s.qualifiedParameter(ref); found {
		fields = s.spread(row)
		return fields, fields == nil, true
	}
	owner, entries := s, slices.DeleteFunc(slices.Clone(s.entries), func(e *entry) bool { return e.qualifiedOnly })
	if len(ref.Fields) > 1 {
		entries = make([]*entry, 1)
		if owner, entries[0] = s.qualifier(ref); owner == nil {
			return nil, true, true
		}
	} else if len(entries) == 0 {
		s.invalid(ref, "SELECT * needs a FROM clause", "")
		return nil, true, true
	}
	for _, e := range entries {
		for _, f := range e.fields {
			if f.unstarred {
				continue
			}
			if f.at = ref; f.missing == nil {
				f.value = s.read(owner, f, ref)
			}
			fields = append(fields, f)
		}
		open = open || e.open
	}
	return fields, open, true
}

// expand binds a list of expressions in which t.* stands for t's columns.
func (s *scope) expand(nodes []*pg.Node) (fields []field, open bool) {
	for _, n := range nodes {
		parts, partial, starred := s.star(n)
		if !starred {
			parts = []field{{value: s.expr(n)}}
		}
		for _, f := range parts {
			if f.missing != nil {
				f.value = s.unreadable(n, f.missing)
			}
			fields = append(fields, f)
		}
		if open = open || partial; !s.fitsTargets(n, len(fields)) {
			return nil, true
		}
	}
	return fields, open
}

// columnName returns the name that PostgreSQL gives a bound expression without AS, or "".
// A name that is not firm gives way to that of a cast's type.
func (s *scope) columnName(n *pg.Node) (name string, firm bool) {
	switch e := n.GetNode().(type) {
	case *pg.Node_ColumnRef:
		name = lastWord(e.ColumnRef.Fields)
	case *pg.Node_AIndirection:
		if name = lastWord(e.AIndirection.Indirection); name == "" {
			return s.columnName(e.AIndirection.Arg)
		}
	case *pg.Node_FuncCall:
		name = lastWord(e.FuncCall.Funcname)
	case *pg.Node_TypeCast:
		if name, firm = s.columnName(e.TypeCast.Arg); !firm {
			return lastWord(e.TypeCast.TypeName.Names), false
		}
	case *pg.Node_CollateClause:
		return s.columnName(e.CollateClause.Arg)
	case *pg.Node_CaseExpr:
		if name, firm = s.columnName(e.CaseExpr.Defresult); !firm {
			return "case", false
		}
	case *pg.Node_SubLink:
		name = s.sublinkName(e.SubLink)
	case *pg.Node_AExpr:
		if e.AExpr.Kind == pg.A_Expr_Kind_AEXPR_NULLIF {
			name = "nullif"
		}
	case *pg.Node_MinMaxExpr:
		name = string(extremeKinds[e.MinMaxExpr.Op])
	case *pg.Node_SqlvalueFunction:
		name = keywordFunction(e.SqlvalueFunction)
	default:
		name = constructName(n)
	}
	return name, name != ""
}

func constructName(n *pg.Node) string {
	switch n.GetNode().(type) {
	case *pg.Node_AArrayExpr:
		return "array"
	case *pg.Node_RowExpr:
		return "row"
	case *pg.Node_CoalesceExpr:
		return "coalesce"
	case *pg.Node_GroupingFunc:
		return "grouping"
	case *pg.Node_JsonObjectConstructor:
		return "json_object"
	case *pg.Node_JsonArrayConstructor, *pg.Node_JsonArrayQueryConstructor:
		return "json_array"
	case *pg.Node_JsonObjectAgg:
		return "json_objectagg"
	case *pg.Node_JsonArrayAgg:
		return "json_arrayagg"
	}
	return ""
}

func (s *scope) sublinkName(link *pg.SubLink) string {
	switch link.SubLinkType {
	case pg.SubLinkType_EXISTS_SUBLINK:
		return "exists"
	case pg.SubLinkType_ARRAY_SUBLINK:
		return "array"
	}
	return s.level.scalarNames[link]
}

func lastWord(parts []*pg.Node) string {
	for _, word := range slices.Backward(words(parts)) {
		if word != "" {
			return word
		}
	}
	return ""
}
