package ddl

import (
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"
	"google.golang.org/protobuf/reflect/protoreflect"

	"github.com/trellisc/trellisc/compiler/internal/bind"
	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/source"
)

// NewQuery returns the query that a parsed statement holds.
func NewQuery(statement source.Statement, query *pg.SelectStmt, aliases []*pg.Node, path []string) *catalog.Query {
	return &catalog.Query{
		Select: query, Aliases: words(aliases), SearchPath: path, Names: nodesOf[*pg.RangeVar](query),
		Source: statement.Text(), File: statement.File.Name, Offset: statement.Start,
	}
}

func (r *Replayer) query(query *pg.SelectStmt, aliases []*pg.Node) *catalog.Query {
	q := NewQuery(r.statement, query, aliases, r.pathOf(query))
	q.Pin(r.cat)
	return q
}

func (r *Replayer) createView(stmt *pg.ViewStmt) {
	s := r.vacancy(stmt.View, false)
	if s == nil {
		return
	}
	query := r.query(stmt.Query.GetSelectStmt(), stmt.Aliases)
	query.Text = r.statement.ViewQuery()
	view := s.Relations[stmt.View.Relname]
	if view == nil || view.Kind != catalog.PlainView {
		view = r.addRelation(s, &catalog.Relation{Object: catalog.Object{Name: stmt.View.Relname}, Kind: catalog.PlainView})
	}
	if view.Query == nil {
		r.views = append(r.views, view)
	} else {
		r.widen(view, query)
	}
	view.Query, view.Columns, view.Unknown = query, nil, ""
}

// widen doubts the readers of a view whose * would take in columns that the new query adds.
func (r *Replayer) widen(view *catalog.Relation, query *catalog.Query) {
	readers := slices.DeleteFunc(r.readers(view), func(reader *catalog.Relation) bool { return !reader.Query.HasStar() })
	if len(readers) == 0 {
		return
	}
	before, after := bind.Columns(r.cat, *view.Query, &diag.List{}), bind.Columns(r.cat, *query, &diag.List{})
	if len(before) != len(after) {
		for _, reader := range readers {
			r.doubt(reader, "it reads * from view "+view.Name+", which gained columns")
		}
	}
}

func (r *Replayer) renameViewColumn(view *catalog.Relation, from, to string) {
	if !r.owns(&view.Object) || view.Query == nil {
		return
	}
	names := columnNames(r.columnsOf(view, view.Query))
	if i := slices.Index(names, from); i >= 0 {
		names[i] = to
		view.Query.Aliases, view.Columns = names, nil
	}
	for _, reader := range r.readers(view) {
		if mentions(reader.Query, from) || mentions(reader.Query, to) || reader.Query.HasStar() {
			r.doubt(reader, "column "+from+" of view "+view.Name+" was renamed")
		}
	}
}

func (r *Replayer) createTableAs(stmt *pg.CreateTableAsStmt) {
	s := r.vacancy(stmt.Into.Rel, stmt.IfNotExists)
	if s == nil {
		return
	}
	relation := &catalog.Relation{Object: catalog.Object{Name: stmt.Into.Rel.Relname}, Unlogged: stmt.Into.Rel.Relpersistence == "u"}
	switch query := stmt.Query.GetSelectStmt(); {
	case query == nil:
		relation.Unknown = "it is made by a prepared statement at " + r.place()
	case stmt.Objtype == pg.ObjectType_OBJECT_MATVIEW:
		// No view may read one, so its columns are not worked out.
		relation.Kind, relation.Query = catalog.MaterializedView, r.query(query, stmt.Into.ColNames)
		r.views = append(r.views, relation)
	default:
		relation.Columns = r.columnsOf(relation, r.query(query, stmt.Into.ColNames))
	}
	r.addRelation(s, relation)
}

func (r *Replayer) selectInto(stmt *pg.SelectStmt) {
	first := stmt
	for first.Larg != nil {
		first = first.Larg
	}
	if into := first.IntoClause; into != nil {
		first.IntoClause = nil
		r.createTableAs(&pg.CreateTableAsStmt{Into: into, Query: &pg.Node{Node: &pg.Node_SelectStmt{SelectStmt: stmt}}})
	}
}

// columnsOf returns the columns of a query on which relation is modelled. If they cannot be worked out, relation is unknown.
func (r *Replayer) columnsOf(relation *catalog.Relation, query *catalog.Query) []*catalog.Column {
	var problems diag.List
	var columns []*catalog.Column
	if query != nil {
		columns = bind.Columns(r.cat, *query, &problems)
	}
	if columns == nil {
		relation.Unknown = "its columns could not be worked out at " + r.place()
		if len(problems.Problems) > 0 {
			relation.Unknown += " (" + problems.Problems[0].Message + ")"
		}
	}
	return columns
}

// Reads returns the names of relations in a query, without those that mean one of its CTEs.
func Reads(query *pg.SelectStmt) []*pg.RangeVar {
	hidden := map[*pg.RangeVar]bool{}
	for _, stmt := range nodesOf[*pg.SelectStmt](query) {
		if stmt.WithClause != nil {
			hideCTEs(stmt, hidden)
		}
	}
	return slices.DeleteFunc(nodesOf[*pg.RangeVar](query), func(name *pg.RangeVar) bool { return hidden[name] })
}

func hideCTEs(stmt *pg.SelectStmt, hidden map[*pg.RangeVar]bool) {
	// Without RECURSIVE, a CTE is out of sight in its own query and in those before it.
	defined, unseen := map[string]bool{}, map[*pg.RangeVar]bool{}
	for _, cte := range stmt.WithClause.Ctes {
		for _, name := range nodesOf[*pg.RangeVar](cte) {
			unseen[name] = !defined[name.Relname] && !stmt.WithClause.Recursive
		}
		defined[cte.GetCommonTableExpr().GetCtename()] = true
	}
	for _, name := range nodesOf[*pg.RangeVar](stmt) {
		if name.Schemaname == "" && defined[name.Relname] && !unseen[name] {
			hidden[name] = true
		}
	}
}

func nodesOf[T protoreflect.ProtoMessage](root protoreflect.ProtoMessage) []T {
	var nodes []T
	catalog.Walk(root.ProtoReflect(), func(node protoreflect.ProtoMessage) {
		if match, ok := node.(T); ok {
			nodes = append(nodes, match)
		}
	})
	return nodes
}

func (r *Replayer) liveViews() []*catalog.Relation {
	return slices.DeleteFunc(slices.Clone(r.views), func(view *catalog.Relation) bool { return !isLive(view) })
}

// readers returns the views that read a relation directly.
func (r *Replayer) readers(relation *catalog.Relation) []*catalog.Relation {
	return slices.DeleteFunc(r.liveViews(), func(view *catalog.Relation) bool {
		for name, pinned := range view.Query.Pinned {
			if pinned.Relation == relation && slices.Contains(Reads(view.Query.Select), name) {
				return false
			}
		}
		return true
	})
}

// PostgreSQL keeps a view bound to its types and functions, but here it is
// text. When a name in it may have come to mean something else, it is doubted.

func (r *Replayer) doubt(view *catalog.Relation, why string) {
	if view.Unknown == "" && view.Kind == catalog.PlainView {
		view.Unknown = why + " at " + r.place() + ", after the view was defined"
	}
}

// doubtIf doubts the views that have word in them and satisfy match.
func (r *Replayer) doubtIf(word, why string, match func(*pg.SelectStmt) bool) {
	for _, view := range r.liveViews() {
		if mentions(view.Query, word) && match(view.Query.Select) {
			r.doubt(view, why)
		}
	}
}

func (r *Replayer) doubtMentions(word, why string) {
	r.doubtIf(word, why, func(*pg.SelectStmt) bool { return true })
}

func (r *Replayer) doubtCasts(name string) {
	r.doubtIf(name, "type "+name+" was renamed, moved or dropped", func(query *pg.SelectStmt) bool {
		return slices.ContainsFunc(nodesOf[*pg.TypeName](query), func(t *pg.TypeName) bool { return catalog.NameOf(t.Names).Name == name })
	})
}

func (r *Replayer) doubtCalls(name, what string) {
	r.doubtIf(name, "a function "+name+" "+what, func(query *pg.SelectStmt) bool {
		return slices.ContainsFunc(nodesOf[*pg.FuncCall](query), func(f *pg.FuncCall) bool { return catalog.NameOf(f.Funcname).Name == name })
	})
}

func (r *Replayer) doubtFields(name string) {
	r.doubtIf(name, "a field "+name+" was renamed", func(query *pg.SelectStmt) bool {
		return slices.ContainsFunc(nodesOf[*pg.A_Indirection](query), func(field *pg.A_Indirection) bool {
			return slices.Contains(words(field.Indirection), name)
		})
	})
}

func (r *Replayer) doubtLabel(label string) {
	r.doubtIf(label, "enum label "+label+" was renamed", func(query *pg.SelectStmt) bool {
		return slices.ContainsFunc(nodesOf[*pg.String](query), func(s *pg.String) bool {
			return s.Sval == label || (strings.ContainsAny(s.Sval, "{(") && strings.Contains(s.Sval, label))
		})
	})
}

// mentions reports whether a name or a literal of the query may hold word.
func mentions(query *catalog.Query, word string) bool {
	return strings.ContainsAny(word, `'"\`) || strings.Contains(strings.ToLower(query.Source), strings.ToLower(word))
}
