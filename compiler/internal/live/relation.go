package live

import (
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/ddl"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

type relationRow struct {
	OID, RowType                       oid
	Schema, Name, Kind                 string
	RowSecurity, Unlogged, IsPartition bool
	Parents                            []oid
	Query                              string
	// EqualitySchemas have the = operators that it uses and that are not built in.
	EqualitySchemas []string

	// file and query are a plain view's text and what it parses to. Without a query, unknown says why.
	file    *source.File
	query   *catalog.Query
	unknown string
}

func (row *relationRow) parse() {
	if relationKinds[row.Kind] != catalog.PlainView {
		return
	}
	if row.Query == "" {
		row.unknown = "it was dropped, or another session kept it or one of its tables locked, while the catalog was read"
		return
	}
	row.file = &source.File{Name: "database view " + ir.Name{Schema: row.Schema, Name: row.Name}.String(), Text: strings.TrimSuffix(row.Query, ";")}
	statement := source.Statement{File: row.file, End: len(row.file.Text)}
	node, problem := statement.Parse()
	if problem != nil {
		row.unknown = catalog.Unparsed + " (" + problem.Message + ")"
		return
	}
	row.query = ddl.NewQuery(statement, node.GetSelectStmt(), nil, ddl.PrintedPath(node, row.EqualitySchemas))
	row.query.Text = strings.TrimSpace(row.file.Text)
}

var relationKinds = map[string]catalog.RelationKind{
	"r": catalog.Table, "p": catalog.Table, "f": catalog.ForeignTable, "m": catalog.MaterializedView,
	"v": catalog.PlainView, "S": catalog.Sequence, "c": catalog.CompositeType,
}

func (b *builder) addRelation(row relationRow) {
	relation := b.userSchema(row.Schema).AddRelation(&catalog.Relation{
		Object: catalog.Object{Name: row.Name}, Kind: relationKinds[row.Kind],
		Partitioned: row.Kind == "p", RowSecurity: row.RowSecurity, Unlogged: row.Unlogged,
	})
	b.relations[row.OID] = relation
	if relation.RowType != nil {
		b.types[row.RowType] = relation.RowType
	}
}

func (b *builder) linkRelation(row relationRow) {
	relation := b.relations[row.OID]
	for _, id := range row.Parents {
		if parent := b.relations[id]; row.IsPartition {
			relation.PartitionOf = parent
		} else if parent != nil {
			relation.Inherits = append(relation.Inherits, parent)
		}
	}
	if relation.Unknown = row.unknown; row.query != nil {
		relation.Query = new(*row.query)
		relation.Query.Pin(b.Catalog)
		b.Files = append(b.Files, row.file)
	}
}

type columnRow struct {
	Relation, Type, Collation oid
	Name                      string
	Modified                  string // the type, if it has a modifier
	NotNull, Virtual          bool
}

func (b *builder) addColumn(row columnRow) {
	relation := b.relations[row.Relation]
	relation.Columns = append(relation.Columns, &catalog.Column{
		Name: row.Name, Use: b.use(row.Type, row.Modified, row.Collation), NotNull: row.NotNull, Virtual: row.Virtual,
	})
}

type keyRow struct {
	Relation, Target oid
	Name, Kind       string
	Deferrable       bool
	Columns          []string
}

var keyKinds = map[string]catalog.ConstraintKind{"p": catalog.PrimaryKey, "u": catalog.Unique, "f": catalog.ForeignKey}

func (b *builder) addKey(row keyRow) {
	relation := b.relations[row.Relation]
	key := &catalog.Constraint{Name: row.Name, Kind: keyKinds[row.Kind], Deferrable: row.Deferrable, References: b.relations[row.Target]}
	if key.Kind == catalog.ForeignKey && key.References == nil {
		return
	}
	for _, name := range row.Columns {
		key.Columns = append(key.Columns, relation.Column(name))
	}
	relation.Constraints = append(relation.Constraints, key)
}

type indexRow struct {
	Relation oid
	Columns  []string
}

func (b *builder) addIndex(row indexRow) {
	relation := b.relations[row.Relation]
	var index catalog.Index
	for _, name := range row.Columns {
		index = append(index, relation.Column(name))
	}
	relation.Indexes = append(relation.Indexes, index)
}
