package viewfile

import (
	"cmp"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/ddl"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

// attachGrant takes a GRANT or a REVOKE. Each view, role and privilege gets a statement
// of its own, so that taking one out of the file leaves the others untouched.
func (r *Reader) attachGrant(statement source.Statement, grant *pg.GrantStmt) {
	for _, object := range grant.Objects {
		name := ddl.RelationName(object.GetRangeVar())
		view := r.firstView([]ir.Name{name})
		if view == nil {
			name.Schema = cmp.Or(name.Schema, ddl.CreationSchema(r.Catalog, r.settings.path))
			r.Problems.Add(diag.Warning, statement.Span(), "install.sql does nothing to "+name.String()+", which is not a maintained view",
				"put its rights in a migration")
			continue
		}
		for _, grantee := range grant.Grantees {
			for _, privilege := range privileges(grant) {
				view.add(grantOf(grant, verbatim(privilege)+" ON %1$s", verbatim(roleName(grantee.GetRoleSpec()))))
			}
		}
	}
}

func grantOf(grant *pg.GrantStmt, right, role string) ir.Attachment {
	attachment := ir.Attachment{Kind: ir.AttachedGrant}
	if grant.IsGrant {
		attachment.Statement, attachment.Undo = "GRANT "+right+" TO "+role, "REVOKE "+right+" FROM "+role+" CASCADE"
		if grant.GrantOption {
			attachment.Statement += " WITH GRANT OPTION"
		}
		return attachment
	}
	if grant.GrantOption {
		right = "GRANT OPTION FOR " + right
	}
	attachment.Statement = "REVOKE " + right + " FROM " + role
	if grant.Behavior == pg.DropBehavior_DROP_CASCADE {
		attachment.Statement += " CASCADE"
	}
	return attachment
}

func privileges(grant *pg.GrantStmt) []string {
	if len(grant.Privileges) == 0 {
		return []string{"ALL"}
	}
	var spelled []string
	for _, node := range grant.Privileges {
		privilege := node.GetAccessPriv()
		name := cmp.Or(privilege.PrivName, "all")
		// The grammar takes any identifier here, and leaves it to the server to refuse it.
		if strings.Trim(name, "abcdefghijklmnopqrstuvwxyz") == "" {
			name = strings.ToUpper(name)
		} else {
			name = ir.QuoteIdent(name)
		}
		if len(privilege.Cols) == 0 {
			spelled = append(spelled, name)
		}
		for _, column := range privilege.Cols {
			spelled = append(spelled, name+" ("+ir.QuoteIdent(column.GetString_().GetSval())+")")
		}
	}
	return spelled
}

// roleName spells a grantee. Installs and switches run as the role that owns the views, whoever has connected.
func roleName(role *pg.RoleSpec) string {
	switch role.Roletype {
	case pg.RoleSpecType_ROLESPEC_PUBLIC:
		return "PUBLIC"
	case pg.RoleSpecType_ROLESPEC_CSTRING:
		return ir.QuoteIdent(role.Rolename)
	default:
		return "CURRENT_USER"
	}
}
