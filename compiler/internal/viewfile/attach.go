package viewfile

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/internal/lib/naming"
	"github.com/trellisc/trellisc/ir"
)

// attach takes a statement that puts something on a maintained view, and says whether it was one.
func (r *Reader) attach(statement source.Statement, node *pg.Node) bool {
	view := r.firstView(targets(node))
	switch {
	case view == nil:
		return false
	case node.GetIndexStmt() != nil:
		r.attachIndex(view, statement, node.GetIndexStmt())
	case node.GetCreatePolicyStmt() != nil:
		r.attachPolicy(view, statement, node.GetCreatePolicyStmt())
	case node.GetGrantStmt().GetObjtype() == pg.ObjectType_OBJECT_TABLE:
		r.attachGrant(statement, node.GetGrantStmt())
	case node.GetCommentStmt() != nil:
		return attachComment(view, node.GetCommentStmt())
	case node.GetAlterTableStmt() != nil:
		return r.attachRowSecurity(view, statement, node.GetAlterTableStmt())
	default:
		return false
	}
	return true
}

// verbatim keeps text from being read as a part of a pattern.
func verbatim(text string) string { return strings.ReplaceAll(text, "%", "%%") }

// after returns what follows a relation's name in a statement, without its layout and comments, which change nothing.
func after(statement source.Statement, name *pg.RangeVar) string {
	tokens := statement.Tokens()
	end := nameSpan(statement, tokens, name).End
	var text strings.Builder
	var previous source.Token
	for _, token := range tokens {
		if token.Start < end || token.Is(";") {
			continue
		}
		if token.Start != previous.End() && !previous.Is("(") && !token.Is(")", ",") {
			text.WriteByte(' ')
		}
		text.WriteString(token.Text)
		previous = token
	}
	return verbatim(text.String())
}

func (v *View) has(kind ir.AttachmentKind, name string) bool {
	return slices.ContainsFunc(v.Declared.Attached, func(a ir.Attachment) bool { return a.Kind == kind && a.Name == name })
}

func (v *View) add(attachment ir.Attachment) {
	v.Declared.Attached = append(v.Declared.Attached, attachment)
}

func (r *Reader) attachIndex(view *View, statement source.Statement, index *pg.IndexStmt) {
	name := cmp.Or(index.Idxname, r.indexName(view, index))
	if view.has(ir.AttachedIndex, name) {
		if !index.IfNotExists {
			r.Problems.Add(diag.Invalid, statement.Span(), fmt.Sprintf("%s already has an index named %s", view.Name, ir.QuoteIdent(name)),
				"rename or remove one of them")
		}
		return
	}
	command := "CREATE INDEX"
	if index.Unique {
		command = "CREATE UNIQUE INDEX"
	}
	view.add(ir.Attachment{
		Kind: ir.AttachedIndex, Name: name, SearchPath: r.settings.declared().SearchPath,
		Statement: command + " %2$I ON %1$s" + after(statement, index.Relation),
	})
}

// indexName names an index as PostgreSQL mostly would, so that the same one on a view that is taken over is recognised.
func (r *Reader) indexName(view *View, index *pg.IndexStmt) string {
	words := []string{view.Name.Name}
	for _, param := range slices.Concat(index.IndexParams, index.IndexIncludingParams) {
		word := param.GetIndexElem().GetName()
		if function := param.GetIndexElem().GetExpr().GetFuncCall(); function != nil {
			word = catalog.NameOf(function.Funcname).Name
		}
		words = append(words, cmp.Or(word, "expr"))
	}
	for suffix, number := "_idx", 1; ; suffix, number = "_idx"+strconv.Itoa(number), number+1 {
		name := naming.Cut(strings.Join(words, "_"), source.MaxName-len(suffix)) + suffix
		if !slices.ContainsFunc(r.Views, func(v *View) bool { return v.Name.Schema == view.Name.Schema && v.has(ir.AttachedIndex, name) }) {
			return name
		}
	}
}

func (r *Reader) attachPolicy(view *View, statement source.Statement, policy *pg.CreatePolicyStmt) {
	name := ir.QuoteIdent(policy.PolicyName)
	switch {
	case view.Declared.Live:
		r.refuseOnLive(view, statement)
	case view.has(ir.AttachedPolicy, policy.PolicyName):
		r.Problems.Add(diag.Invalid, statement.Span(), fmt.Sprintf("%s already has a policy named %s", view.Name, name), "rename or remove one of them")
	default:
		view.add(ir.Attachment{
			Kind: ir.AttachedPolicy, Name: policy.PolicyName, SearchPath: r.settings.declared().SearchPath,
			Statement: "CREATE POLICY " + verbatim(name) + " ON %1$s" + after(statement, policy.Table),
			Undo:      "DROP POLICY IF EXISTS " + verbatim(name) + " ON %1$s",
		})
	}
}

func (r *Reader) refuseOnLive(view *View, statement source.Statement) {
	r.Problems.Add(diag.Unsupported, statement.Span(), fmt.Sprintf("%s is live, and no policy or row security can bind a live view", view.Name),
		"turn trellis.live off for it, or grant only a security_barrier view over it that filters the rows")
}

// attachRowSecurity takes an ALTER TABLE that says something about row security.
func (r *Reader) attachRowSecurity(view *View, statement source.Statement, alter *pg.AlterTableStmt) bool {
	others := 0
	for _, command := range alter.Cmds {
		switch kind := command.GetAlterTableCmd().GetSubtype(); {
		case view.Declared.Live && (kind == pg.AlterTableType_AT_EnableRowSecurity || kind == pg.AlterTableType_AT_ForceRowSecurity):
			r.refuseOnLive(view, statement)
		case kind == pg.AlterTableType_AT_EnableRowSecurity:
			view.add(ir.Attachment{
				Kind: ir.AttachedRowSecurity, Statement: "ALTER TABLE %1$s ENABLE ROW LEVEL SECURITY", Undo: "ALTER TABLE %1$s DISABLE ROW LEVEL SECURITY",
			})
		case kind == pg.AlterTableType_AT_DisableRowSecurity:
			view.Declared.Attached = slices.DeleteFunc(view.Declared.Attached, func(a ir.Attachment) bool { return a.Kind == ir.AttachedRowSecurity })
		case kind == pg.AlterTableType_AT_ForceRowSecurity:
			r.Problems.Add(diag.Warning, statement.Span(), "FORCE is left out, as it would hide rows from the role that maintains "+view.Name.String(),
				"remove it; the policies bind every role but that one and its members")
		case kind != pg.AlterTableType_AT_NoForceRowSecurity:
			others++
		}
	}
	if others > 0 && others < len(alter.Cmds) {
		r.Problems.Add(diag.Warning, statement.Span(), "all but the row security of this statement is left out of install.sql",
			"put the rest in a migration that runs after install.sql")
	}
	return others < len(alter.Cmds)
}

func attachComment(view *View, comment *pg.CommentStmt) bool {
	var subject string
	switch comment.Objtype {
	case pg.ObjectType_OBJECT_TABLE, pg.ObjectType_OBJECT_VIEW, pg.ObjectType_OBJECT_MATVIEW:
		subject = "COMMENT ON %2$s %1$s IS "
	case pg.ObjectType_OBJECT_COLUMN:
		subject = "COMMENT ON COLUMN %1$s." + verbatim(ir.QuoteIdent(catalog.NameOf(comment.Object.GetList().GetItems()).Name)) + " IS "
	default:
		return false
	}
	view.add(ir.Attachment{Kind: ir.AttachedComment, Statement: subject + verbatim(ir.QuoteLiteral(comment.Comment)), Undo: subject + "NULL"})
	return true
}
