// Package ddl replays DDL into a catalog.
//
// Replay never fails. It trusts that PostgreSQL accepted the statements, and
// marks as unknown whatever it cannot follow, which matters only to a view
// that depends on it.
package ddl

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

// Replayer applies statements to a catalog, and remembers what the catalog has no place for.
type Replayer struct {
	// Skipped holds the syntax errors of statements that might have defined anything.
	Skipped []diag.Problem

	cat *catalog.Catalog
	// existing holds what the catalog had at the start. It came from a server,
	// which knows better than any file, so no statement changes it.
	existing        map[*catalog.Object]bool
	existingColumns map[*catalog.Column]bool
	existingCasts   int

	names     map[string][]*named
	indexes   map[*catalog.Relation][]*named
	parents   map[*catalog.Relation]bool // that have had a child
	inherited map[*catalog.Column]bool   // only from a parent
	noInherit map[*catalog.Column]bool   // whose NOT NULL children do not get
	typed     map[*catalog.Relation]*catalog.Relation
	missing   map[ir.Name]*catalog.Type
	views     []*catalog.Relation
	// extensions holds those whose objects are known.
	extensions map[string]*catalog.Extension

	statement   source.Statement
	path        []string
	sessionPath []string // comes back when a SET LOCAL ends
	blockDepth  int
}

// NewReplayer returns a Replayer that adds to cat.
func NewReplayer(cat *catalog.Catalog) *Replayer {
	r := &Replayer{
		cat:             cat,
		existing:        map[*catalog.Object]bool{},
		existingColumns: map[*catalog.Column]bool{},
		existingCasts:   len(cat.Casts),
		names:           map[string][]*named{},
		indexes:         map[*catalog.Relation][]*named{},
		parents:         map[*catalog.Relation]bool{},
		inherited:       map[*catalog.Column]bool{},
		noInherit:       map[*catalog.Column]bool{},
		typed:           map[*catalog.Relation]*catalog.Relation{},
		missing:         map[ir.Name]*catalog.Type{},
		extensions:      map[string]*catalog.Extension{},
	}
	for _, s := range r.schemas() {
		for _, object := range members(s) {
			r.existing[object] = true
		}
		for _, relation := range s.Relations {
			for _, column := range relation.Columns {
				r.existingColumns[column] = true
			}
		}
	}
	r.NewSession()
	return r
}

// NewSession forgets the settings of earlier statements, as each file should.
func (r *Replayer) NewSession() { r.path, r.sessionPath = DefaultPath(), DefaultPath() }

// Replay parses and applies a statement, unless it plainly defines nothing that a view could use.
func (r *Replayer) Replay(statement source.Statement) {
	r.statement = statement
	if isIrrelevant(statement) {
		return
	}
	node, problem := Parse(statement)
	if problem != nil {
		r.unparsed(problem)
		return
	}
	r.apply(node)
}

// Apply applies a statement that has been parsed by Parse.
func (r *Replayer) Apply(statement source.Statement, node *pg.Node) {
	r.statement = statement
	r.apply(node)
}

// Finish completes the catalog after the last statement. It puts keys and indexes in an
// order that does not depend on how the schema was written down.
func (r *Replayer) Finish() {
	for _, relation := range r.relations() {
		relation.Constraints = append(relation.Constraints, keysFromParents(relation)...)
		relation.Indexes = r.btrees(relation)
	}
	for _, relation := range r.relations() {
		relation.SortConstraints()
		relation.SortIndexes()
	}
	r.cat.Gaps = shorten(r.cat.Gaps)
}

const (
	extensionGap = "extension "
	maxGaps      = 5
)

// shorten keeps as many gaps as fit into a message, extensions first.
func shorten(gaps []string) []string {
	var extensions, others []string
	for _, gap := range gaps {
		if strings.HasPrefix(gap, extensionGap) {
			extensions = append(extensions, gap)
		} else {
			others = append(others, gap)
		}
	}
	if gaps = slices.Concat(extensions, others); len(gaps) <= maxGaps {
		return gaps
	}
	return append(gaps[:maxGaps-1], fmt.Sprintf("one of %d other parts of the schema that are not read", len(gaps)-maxGaps+1))
}

func (r *Replayer) apply(node *pg.Node) {
	if setting, ok := SettingOf(node); ok {
		r.set(setting)
		return
	}
	switch n := node.Node.(type) {
	case *pg.Node_TransactionStmt:
		if n.TransactionStmt.Kind == pg.TransactionStmtKind_TRANS_STMT_COMMIT {
			r.path = r.sessionPath
		}
	case *pg.Node_DoStmt:
		r.doBlock()
	case *pg.Node_AlterTableStmt:
		r.alterTable(n.AlterTableStmt)
	case *pg.Node_AlterEnumStmt:
		r.alterEnum(n.AlterEnumStmt)
	case *pg.Node_AlterFunctionStmt:
		r.alterFunction(n.AlterFunctionStmt)
	case *pg.Node_RenameStmt:
		r.rename(n.RenameStmt)
	case *pg.Node_AlterObjectSchemaStmt:
		r.setSchema(n.AlterObjectSchemaStmt)
	case *pg.Node_DropStmt:
		r.drop(n.DropStmt)
	default:
		r.create(node)
	}
}

func (r *Replayer) create(node *pg.Node) {
	switch n := node.Node.(type) {
	case *pg.Node_CreateSchemaStmt:
		r.createSchema(n.CreateSchemaStmt)
	case *pg.Node_CreateExtensionStmt:
		r.createExtension(n.CreateExtensionStmt)
	case *pg.Node_CreateStmt:
		r.createTable(n.CreateStmt, catalog.Table)
	case *pg.Node_CreateForeignTableStmt:
		r.createTable(n.CreateForeignTableStmt.BaseStmt, catalog.ForeignTable)
	case *pg.Node_CreateTableAsStmt:
		r.createTableAs(n.CreateTableAsStmt)
	case *pg.Node_SelectStmt:
		r.selectInto(n.SelectStmt)
	case *pg.Node_CreateSeqStmt:
		r.newRelation(n.CreateSeqStmt.Sequence, catalog.Sequence, true)
	case *pg.Node_IndexStmt:
		r.createIndex(n.IndexStmt)
	case *pg.Node_ViewStmt:
		r.createView(n.ViewStmt)
	case *pg.Node_CreateEnumStmt:
		r.newType(n.CreateEnumStmt.TypeName, catalog.Type{Kind: catalog.Enum, Labels: words(n.CreateEnumStmt.Vals)})
	case *pg.Node_CreateDomainStmt:
		r.createDomain(n.CreateDomainStmt)
	case *pg.Node_CompositeTypeStmt:
		r.createComposite(n.CompositeTypeStmt)
	case *pg.Node_CreateRangeStmt:
		r.createRange(n.CreateRangeStmt)
	case *pg.Node_CreateFunctionStmt:
		r.createFunction(n.CreateFunctionStmt)
	case *pg.Node_CreateCastStmt:
		r.createCast(n.CreateCastStmt)
	case *pg.Node_DefineStmt:
		r.define(n.DefineStmt)
	case *pg.Node_ImportForeignSchemaStmt:
		r.AddGap("the IMPORT FOREIGN SCHEMA at " + r.place())
	}
}

func (r *Replayer) define(stmt *pg.DefineStmt) {
	switch stmt.Kind {
	case pg.ObjectType_OBJECT_AGGREGATE:
		r.createAggregate(stmt)
	case pg.ObjectType_OBJECT_OPERATOR:
		r.createOperator(stmt)
	case pg.ObjectType_OBJECT_COLLATION:
		r.createCollation(stmt)
	case pg.ObjectType_OBJECT_TYPE:
		r.newType(stmt.Defnames, catalog.Type{Object: catalog.Object{Unknown: "it is a base type, defined at " + r.place()}})
	}
}

func (r *Replayer) createSchema(stmt *pg.CreateSchemaStmt) {
	s := r.home(ir.Name{Schema: cmp.Or(stmt.Schemaname, stmt.Authrole.GetRolename())})
	if s == nil {
		return
	}
	outer := r.path
	r.path = append([]string{s.Name}, outer...)
	// PostgreSQL makes the tables first, wherever they are written.
	for _, tables := range []bool{true, false} {
		for _, element := range stmt.SchemaElts {
			if (element.GetCreateStmt() != nil) == tables {
				r.create(element)
			}
		}
	}
	r.path = outer
}

// AddGap notes something that may define objects which the catalog lacks.
func (r *Replayer) AddGap(gap string) {
	if !slices.Contains(r.cat.Gaps, gap) {
		r.cat.Gaps = append(r.cat.Gaps, gap)
	}
}
