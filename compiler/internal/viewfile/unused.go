package viewfile

import (
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/ddl"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

// warnUnused reports a statement whose author expects it to be run, and says whether it did.
func (r *Reader) warnUnused(statement source.Statement, node *pg.Node) bool {
	first := statement.Head(1)[0]
	span := statement.File.Span(first.Start, first.End())
	view := r.firstView(targets(node))
	switch {
	case slices.ContainsFunc(node.GetCreateSchemaStmt().GetSchemaElts(), func(n *pg.Node) bool { return n.GetViewStmt() != nil }):
		r.Problems.Add(diag.Unsupported, span, "a view within CREATE SCHEMA is not maintained",
			"end CREATE SCHEMA with a semicolon, and write the schema before the view's name")
	case view != nil && node.GetRefreshMatViewStmt() != nil:
		r.Problems.Add(diag.Warning, span, fmt.Sprintf("REFRESH is left out, as %s is kept up to date", view.Name),
			"remove it; CALL trellis.drain() builds the view after install.sql")
	case view != nil:
		r.warnLeftOut(span, view)
	case isData(first, node):
		if !r.warnedRun {
			r.Problems.Add(diag.Warning, span, "this statement is not run: trellisc reads only views, DDL and SET",
				"put it in a migration or a script of its own")
		}
		r.warnedRun = true
	default:
		return false
	}
	return true
}

func (r *Reader) warnLeftOut(span ir.Span, view *View) {
	r.Problems.Add(diag.Warning, span, fmt.Sprintf("this statement about %s is left out of install.sql", view.Name),
		"put it in a migration that runs after install.sql; the view is a table by then")
}

func isData(first source.Token, node *pg.Node) bool {
	return first.Is("insert", "update", "delete", "merge", "copy", "truncate", "call") ||
		(node.GetSelectStmt() != nil && node.GetSelectStmt().IntoClause == nil)
}

// firstView returns the first maintained view that one of the names means. A live one answers to its table's name too.
func (r *Reader) firstView(names []ir.Name) *View {
	for _, name := range names {
		schemas := []string{name.Schema}
		if name.Schema == "" {
			schemas = r.settings.path
		}
		for _, schema := range schemas {
			if view := r.view(ir.Name{Schema: schema, Name: name.Name}); view != nil {
				return view
			}
			if live, cut := strings.CutSuffix(name.Name, catalog.StoredSuffix); cut {
				if view := r.view(ir.Name{Schema: schema, Name: live}); view != nil && view.Declared.Live {
					return view
				}
			}
			// What the path finds first hides a view further along it.
			if r.Catalog.Relation(nil, ir.Name{Schema: schema, Name: name.Name}) != nil {
				break
			}
		}
	}
	return nil
}

// targets returns the relations that a statement changes or adds something to.
func targets(node *pg.Node) []ir.Name {
	relations := []*pg.RangeVar{
		node.GetIndexStmt().GetRelation(), node.GetAlterTableStmt().GetRelation(), node.GetRenameStmt().GetRelation(),
		node.GetAlterObjectSchemaStmt().GetRelation(), node.GetCreateTrigStmt().GetRelation(), node.GetRuleStmt().GetRelation(),
		node.GetCreatePolicyStmt().GetTable(), node.GetRefreshMatViewStmt().GetRelation(), node.GetClusterStmt().GetRelation(),
		node.GetAlterPolicyStmt().GetTable(),
	}
	for _, object := range slices.Concat(node.GetGrantStmt().GetObjects(), node.GetCreateStatsStmt().GetRelations()) {
		relations = append(relations, object.GetRangeVar())
	}
	var names []ir.Name
	for _, relation := range relations {
		if relation != nil {
			names = append(names, ddl.RelationName(relation))
		}
	}
	for _, object := range node.GetDropStmt().GetObjects() {
		names = append(names, catalog.NameOf(object.GetList().GetItems()))
	}
	if comment := node.GetCommentStmt(); comment != nil {
		parts := comment.Object.GetList().GetItems()
		if comment.Objtype == pg.ObjectType_OBJECT_COLUMN {
			parts = parts[:len(parts)-1]
		}
		names = append(names, catalog.NameOf(parts))
	}
	return names
}
