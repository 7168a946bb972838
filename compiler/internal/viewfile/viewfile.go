// Package viewfile finds the views to maintain in a file, with the settings
// that they are declared under, and passes the file's DDL on.
package viewfile

import (
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/bind"
	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/ddl"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

// View is a view to maintain.
type View struct {
	bind.Statement
	Declared ir.Declared
	Place    string // file:line
}

// Reader reads the view files of one compile.
type Reader struct {
	Catalog  *catalog.Catalog
	Replayer *ddl.Replayer
	Problems *diag.List
	// Views are those found so far, in the order written.
	Views []*View

	settings  settings
	warnedRun bool // about a statement of this file that is never run
}

// Read takes the statements of one file, and reports whether any was meant to be a view.
func (r *Reader) Read(statements []source.Statement) (found bool) {
	r.settings, r.warnedRun = newSettings(), false
	r.Replayer.NewSession()
	for _, statement := range statements {
		node, problem := ddl.Parse(withoutOrReplace(statement))
		if problem != nil {
			r.Problems.Problems = append(r.Problems.Problems, *problem)
			// Replay marks what it defines, so that its readers are not told that it is missing.
			r.Replayer.Replay(statement)
			found = true
			continue
		}
		if def, ok := definitionOf(node); ok {
			r.addView(statement, def)
			found = true
			continue
		}
		if setting, ok := ddl.SettingOf(node); ok {
			r.set(statement, setting)
		} else if r.attach(statement, node) || r.warnUnused(statement, node) {
			continue
		}
		r.Replayer.Apply(statement, node)
	}
	return found
}

// definition is what plain and materialized views have in common.
type definition struct {
	name    *pg.RangeVar
	aliases []*pg.Node
	query   *pg.SelectStmt
	options ddl.Options
}

func definitionOf(node *pg.Node) (definition, bool) {
	if stmt := node.GetViewStmt(); stmt != nil {
		return definition{stmt.View, stmt.Aliases, stmt.Query.GetSelectStmt(), stmt.Options}, true
	}
	if stmt := node.GetCreateTableAsStmt(); stmt.GetObjtype() == pg.ObjectType_OBJECT_MATVIEW {
		return definition{stmt.Into.Rel, stmt.Into.ColNames, stmt.Query.GetSelectStmt(), stmt.Into.Options}, true
	}
	return definition{}, false
}

func (r *Reader) addView(statement source.Statement, def definition) {
	tokens := statement.Tokens()
	span := nameSpan(statement, tokens, def.name)
	name, ok := r.viewName(def.name, span)
	if !ok {
		return
	}
	if def.options.Bool("security_invoker", false) {
		at := statement.Start + int(def.options.Find("security_invoker").Location)
		r.Problems.Add(diag.Warning, statement.File.Span(at, at+len("security_invoker")),
			"security_invoker has no effect: whoever may read the target sees all of its rows",
			"grant SELECT on the target only to roles that may see every row of its sources, and remove the option")
	}
	if hidden := r.hiddenBuiltin(); hidden != "" {
		r.Problems.Add(diag.Unsupported, span, "search_path puts "+hidden+" before the built-in one of that name",
			"take pg_catalog out of search_path, and write the schema wherever the query means "+hidden)
	}
	declared := r.settings.declared()
	r.declareStorage(&declared, span)
	if longest := source.MaxName - len(catalog.StoredSuffix); declared.Live && len(name.Name) > longest {
		r.Problems.Add(diag.Unsupported, span, fmt.Sprintf("a live view's name can have %d bytes, as its table's adds %s", longest, catalog.StoredSuffix),
			"give the view a shorter name")
	}
	query := ddl.NewQuery(statement, def.query, def.aliases, declared.SearchPath)
	r.Views = append(r.Views, &View{
		Statement: bind.Statement{Name: name, Span: span, Text: statement.ViewQuery(), Query: *query},
		Declared:  declared, Place: statement.File.Place(span.Start),
	})
}

// viewName qualifies the name of a view, and checks that a target can have it.
func (r *Reader) viewName(written *pg.RangeVar, span ir.Span) (ir.Name, bool) {
	name, path := ddl.RelationName(written), r.settings.path
	if name.Schema == "" {
		if name.Schema = ddl.CreationSchema(r.Catalog, path); name.Schema != "" && name.Schema != path[0] {
			r.Problems.Add(diag.Warning, span,
				fmt.Sprintf("the view goes into schema %s, because %s is not known to exist", ir.QuoteIdent(name.Schema), ir.QuoteIdent(path[0])),
				"write the schema before the view's name")
		}
	}
	earlier := r.view(name)
	switch {
	case written.Relpersistence == "t" || name.Schema == "pg_temp":
		r.Problems.Add(diag.Unsupported, span, "a temporary view ends with its session", "remove TEMPORARY")
	case name.Schema == "":
		r.Problems.Add(diag.Invalid, span, "search_path names no schema to create the view in", "write the schema before the view's name")
	case catalog.IsReserved(name.Schema), ddl.IsSystem(name.Schema):
		r.Problems.Add(diag.Unsupported, span, fmt.Sprintf("schema %s is reserved", ir.QuoteIdent(name.Schema)),
			"put the view in a schema that is not named trellis, trellis_…, pg_… or information_schema")
	case earlier != nil:
		r.Problems.Add(diag.Invalid, span, fmt.Sprintf("view %s is already defined at %s", name, earlier.Place),
			"rename one of them, or keep only the definition that you want")
	default:
		return name, true
	}
	return name, false
}

func (r *Reader) view(name ir.Name) *View {
	if i := slices.IndexFunc(r.Views, func(view *View) bool { return view.Name == name }); i >= 0 {
		return r.Views[i]
	}
	return nil
}
