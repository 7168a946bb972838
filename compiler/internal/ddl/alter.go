package ddl

import (
	"cmp"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
)

func (r *Replayer) alterTable(stmt *pg.AlterTableStmt) {
	table := r.relation(stmt.Relation)
	if table == nil || table.Schema.IsBuiltin() || stmt.Objtype == pg.ObjectType_OBJECT_INDEX {
		return
	}
	// The grammar leaves Inh unset for ALTER TYPE.
	recurse := stmt.Relation.Inh || table.Kind == catalog.CompositeType
	commands := slices.Clone(stmt.Cmds)
	slices.SortStableFunc(commands, func(a, b *pg.Node) int { return cmp.Compare(pass(a), pass(b)) })
	for _, node := range commands {
		command := node.GetAlterTableCmd()
		r.alterColumn(table, command, recurse)
		if r.owns(&table.Object) {
			r.alterConstraint(table, command, recurse)
			r.alterProperty(table, command)
		}
	}
}

// pass orders the commands of one ALTER TABLE as PostgreSQL runs them.
func pass(node *pg.Node) int {
	switch node.GetAlterTableCmd().GetSubtype() {
	case pg.AlterTableType_AT_DropColumn, pg.AlterTableType_AT_DropConstraint, pg.AlterTableType_AT_DropNotNull:
		return 0
	case pg.AlterTableType_AT_AddColumn:
		return 1
	}
	return 2
}

func (r *Replayer) alterColumn(table *catalog.Relation, command *pg.AlterTableCmd, recurse bool) {
	switch command.Subtype {
	case pg.AlterTableType_AT_AddColumn:
		r.addColumn(table, command.Def.GetColumnDef())
	case pg.AlterTableType_AT_DropColumn:
		r.dropColumn(table, command.Name, recurse, command.Behavior == pg.DropBehavior_DROP_CASCADE)
	case pg.AlterTableType_AT_AlterColumnType:
		def := command.Def.GetColumnDef()
		for _, column := range r.familyColumns(table, command.Name, true) {
			column.Use, column.Unknown = r.use(def.TypeName, def.CollClause)
		}
	case pg.AlterTableType_AT_SetNotNull:
		r.addNotNull(table, command.Name, nil, recurse)
	case pg.AlterTableType_AT_DropNotNull:
		r.setNotNull(table, command.Name, false, recurse)
		column := table.Column(command.Name)
		isOnColumn := func(n *named) bool { return n.isNotNull && n.columns[0] == column }
		if n := r.find(defaultName(table.Name, command.Name, "not_null"), isOnColumn); n != nil {
			r.forget(n)
		}
	}
}

func (r *Replayer) alterConstraint(table *catalog.Relation, command *pg.AlterTableCmd, recurse bool) {
	def := command.Def.GetConstraint()
	if command.Subtype == pg.AlterTableType_AT_AddConstraint {
		r.addConstraint(table, def, recurse)
		return
	}
	switch n := r.constraint(table, cmp.Or(command.Name, def.GetConname())); {
	case n == nil:
	case command.Subtype == pg.AlterTableType_AT_DropConstraint:
		r.dropNamed(n)
	case command.Subtype == pg.AlterTableType_AT_ValidateConstraint:
		r.validate(n)
	case command.Subtype == pg.AlterTableType_AT_AlterConstraint && n.key != nil:
		n.key.Deferrable = def.Deferrable
	}
}

func (r *Replayer) alterProperty(table *catalog.Relation, command *pg.AlterTableCmd) {
	switch kind := command.Subtype; kind {
	case pg.AlterTableType_AT_EnableRowSecurity, pg.AlterTableType_AT_DisableRowSecurity:
		table.RowSecurity = kind == pg.AlterTableType_AT_EnableRowSecurity
	case pg.AlterTableType_AT_SetUnLogged, pg.AlterTableType_AT_SetLogged:
		table.Unlogged = kind == pg.AlterTableType_AT_SetUnLogged
	case pg.AlterTableType_AT_AddInherit:
		if parent := r.relation(command.Def.GetRangeVar()); parent != nil {
			r.adopt(parent, table, false)
		}
	case pg.AlterTableType_AT_DropInherit:
		parent := r.relation(command.Def.GetRangeVar())
		table.Inherits = slices.DeleteFunc(table.Inherits, func(other *catalog.Relation) bool { return other == parent })
		r.ownColumns(table)
	case pg.AlterTableType_AT_AttachPartition, pg.AlterTableType_AT_DetachPartition:
		if child := r.relation(command.Def.GetPartitionCmd().GetName()); child != nil && r.owns(&child.Object) {
			r.setPartition(table, child, kind == pg.AlterTableType_AT_AttachPartition)
		}
	case pg.AlterTableType_AT_AddOf:
		if composite := r.cat.Relation(r.path, catalog.NameOf(command.Def.GetTypeName().GetNames())); composite != nil {
			r.typed[table], r.parents[composite] = composite, true
		}
	case pg.AlterTableType_AT_DropOf:
		delete(r.typed, table)
	}
}

func (r *Replayer) setPartition(parent, child *catalog.Relation, attach bool) {
	if attach {
		r.adopt(parent, child, true)
		return
	}
	for _, key := range keysFromParents(child) {
		r.copyKey(child, parent, key)
	}
	r.copyOtherIndexes(child, parent)
	child.PartitionOf = nil
	r.ownColumns(child)
}

// ownColumns makes local the columns that no parent gives any more.
func (r *Replayer) ownColumns(table *catalog.Relation) {
	for _, column := range table.Columns {
		if !hasFromParent(table, column.Name) {
			delete(r.inherited, column)
		}
	}
}

func hasFromParent(table *catalog.Relation, name string) bool {
	return slices.ContainsFunc(table.Inherits, func(parent *catalog.Relation) bool { return parent.Column(name) != nil })
}

// familyColumns returns the columns of that name which statements may change, in table and perhaps below it.
func (r *Replayer) familyColumns(table *catalog.Relation, name string, recurse bool) []*catalog.Column {
	var columns []*catalog.Column
	for _, member := range r.family(table, recurse) {
		if column := member.Column(name); column != nil && !r.existingColumns[column] {
			columns = append(columns, column)
		}
	}
	return columns
}

func (r *Replayer) addColumn(table *catalog.Relation, def *pg.ColumnDef) {
	if table.Column(def.Colname) != nil || table.Kind == catalog.PlainView {
		return
	}
	column := r.defineColumn(table, def)
	for _, child := range r.family(table, true)[1:] {
		r.inheritColumn(child, column)
	}
	for _, constraint := range mergeKeys(columnConstraints(def)) {
		r.addConstraint(table, constraint, true)
	}
}

func (r *Replayer) dropColumn(table *catalog.Relation, name string, recurse, cascade bool) {
	column := table.Column(name)
	if column == nil || r.existingColumns[column] {
		return
	}
	table.DropColumn(column)
	// A key goes with a column that it only INCLUDEs, too.
	for _, key := range slices.Clone(table.Constraints) {
		if i := slices.IndexFunc(r.names[key.Name], func(n *named) bool { return n.key == key }); i >= 0 && !r.names[key.Name][i].isLive() {
			removeKey(table, key)
		}
	}
	if cascade {
		for _, view := range r.readers(table) {
			if mentions(view.Query, name) || view.Query.HasStar() {
				r.doubt(view, "it may have been dropped with column "+name)
			}
		}
	}
	for _, child := range r.children(table) {
		follows := child.PartitionOf == table || r.typed[child] == table || r.inherited[child.Column(name)]
		if recurse && follows && !hasFromParent(child, name) {
			r.dropColumn(child, name, true, cascade)
		} else {
			r.ownColumns(child)
		}
	}
}
