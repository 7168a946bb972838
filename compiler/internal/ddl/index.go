package ddl

import (
	"cmp"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

func (r *Replayer) createIndex(stmt *pg.IndexStmt) {
	table := r.relation(stmt.Relation)
	if table == nil || !r.owns(&table.Object) {
		return
	}
	if old := r.index(ir.Name{Schema: table.Schema.Name, Name: stmt.Idxname}); old != nil {
		if stmt.IfNotExists {
			return
		}
		r.dropNamed(old)
	}
	n := r.newIndex(table, stmt)
	if !stmt.Relation.Inh {
		n.awaits = r.children(table)
	}
	if stmt.Unique && len(n.leading) == len(stmt.IndexParams) {
		n.key = &catalog.Constraint{Kind: catalog.Unique, Columns: n.leading}
	}
	r.register(n, stmt.Idxname, n.parts, "idx")
	r.validate(n)
}

func (r *Replayer) addExclusion(table *catalog.Relation, def *pg.Constraint) {
	stmt := &pg.IndexStmt{AccessMethod: def.AccessMethod, WhereClause: def.WhereClause}
	for _, pair := range def.Exclusions {
		stmt.IndexParams = append(stmt.IndexParams, pair.GetList().GetItems()[0])
	}
	n := r.newIndex(table, stmt)
	n.isConstraint = true
	r.register(n, def.Conname, append(n.parts, words(def.Including)...), "excl")
}

func (r *Replayer) newIndex(table *catalog.Relation, stmt *pg.IndexStmt) *named {
	n := &named{table: table, isIndex: true}
	leads := stmt.AccessMethod == "btree" && stmt.WhereClause == nil
	for i, node := range slices.Concat(stmt.IndexParams, stmt.IndexIncludingParams) {
		element := node.GetIndexElem()
		name := cmp.Or(element.Name, catalog.NameOf(element.Expr.GetColumnRef().GetFields()).Name)
		n.parts = append(n.parts, cmp.Or(name, catalog.NameOf(element.Expr.GetFuncCall().GetFuncname()).Name, "expr"))
		column := table.Column(name)
		if column != nil {
			n.columns = append(n.columns, column)
		}
		if leads = leads && i < len(stmt.IndexParams) && column != nil && r.hasOwnOrder(element, column); leads {
			n.leading = append(n.leading, column)
		}
	}
	for _, ref := range nodesOf[*pg.ColumnRef](stmt) {
		if column := table.Column(catalog.NameOf(ref.Fields).Name); column != nil {
			n.columns = append(n.columns, column)
		}
	}
	return n
}

// hasOwnOrder reports whether an index compares a column as a query does. With
// another collation or operator class, it may have another idea of equal.
func (r *Replayer) hasOwnOrder(element *pg.IndexElem, column *catalog.Column) bool {
	if element.Collation == nil && element.Opclass == nil {
		return true
	}
	if column.Type == nil {
		return false
	}
	collation := cmp.Or(column.Collation, column.Type.Over.Collation, column.Type.Base().Collation)
	if written := r.cat.Collation(r.path, catalog.NameOf(element.Collation)); element.Collation != nil &&
		(written == nil || collation == nil || written.QualifiedName() != collation.QualifiedName()) {
		return false
	}
	class := catalog.NameOf(element.Opclass)
	return element.Opclass == nil || (cmp.Or(class.Schema, ir.CatalogSchema) == ir.CatalogSchema && class.Name == defaultClass(column.Type.Base()))
}

// defaultClass names the default btree operator class of a type, where that is built in.
func defaultClass(t *catalog.Type) string {
	switch {
	case t.Kind == catalog.Enum:
		return "enum_ops"
	case t.Kind == catalog.Array:
		return "array_ops"
	case t == catalog.Builtin("varchar"):
		return "text_ops"
	case t == catalog.Builtin("cidr"):
		return "inet_ops"
	case t.Schema.IsBuiltin():
		return t.Name + "_ops"
	}
	return ""
}

// copyIndexes gives table the unique keys and the indexes of model, as LIKE … INCLUDING INDEXES does.
func (r *Replayer) copyIndexes(table, model *catalog.Relation) {
	for _, key := range slices.Concat(model.Constraints, keysFromParents(model)) {
		if key.Kind != catalog.ForeignKey {
			r.copyKey(table, model, key)
		}
	}
	r.copyOtherIndexes(table, model)
}

// copyOtherIndexes gives table the indexes that are no keys, of model and of the tables above it.
func (r *Replayer) copyOtherIndexes(table, model *catalog.Relation) {
	for ; model != nil; model = model.PartitionOf {
		for _, from := range r.liveIndexes(model) {
			if from.key != nil {
				continue
			}
			n := &named{
				table: table, columns: sameColumns(table, from.columns), leading: sameColumns(table, from.leading),
				parts: from.parts, isIndex: true, isConstraint: from.isConstraint,
			}
			if n.isConstraint {
				r.register(n, "", n.parts, "excl")
			} else {
				r.register(n, "", n.parts, "idx")
			}
		}
		for _, index := range model.Indexes {
			if leading := sameColumns(table, index); leading != nil && !slices.ContainsFunc(r.btrees(table), equalTo(leading)) {
				n := &named{table: table, columns: leading, leading: leading, parts: columnNames(leading), isIndex: true}
				r.register(n, "", n.parts, "idx")
			}
		}
	}
}

// sameColumns returns the columns of table that are named as those of another, or nil if it lacks one.
func sameColumns(table *catalog.Relation, columns []*catalog.Column) []*catalog.Column {
	return columnsNamed(table, columnNames(columns))
}

func equalTo(index catalog.Index) func(catalog.Index) bool {
	return func(other catalog.Index) bool { return slices.Equal(index, other) }
}

func (r *Replayer) liveIndexes(table *catalog.Relation) []*named {
	return slices.DeleteFunc(slices.Clone(r.indexes[table]), func(n *named) bool { return !n.isLive() })
}

// dropFromPartitions drops the indexes that were attached to one of a partitioned table.
func (r *Replayer) dropFromPartitions(n *named) {
	if !n.table.Partitioned || len(n.leading) == 0 {
		return
	}
	for _, child := range r.children(n.table) {
		if own := r.counterpart(child, n); own != nil {
			r.dropNamed(own)
		}
	}
}

// counterpart returns the index of a partition that can be attached to n, or nil.
func (r *Replayer) counterpart(partition *catalog.Relation, n *named) *named {
	leading := sameColumns(partition, n.leading)
	for _, own := range r.liveIndexes(partition) {
		if slices.Equal(own.leading, leading) && (own.key == nil) == (n.key == nil) {
			return own
		}
	}
	return nil
}

// isValid is false for an index made ON ONLY a table, until each partition that the table had has one too.
func (r *Replayer) isValid(n *named) bool {
	return !slices.ContainsFunc(n.awaits, func(partition *catalog.Relation) bool {
		own := r.counterpart(partition, n)
		return isLive(partition) && partition.PartitionOf == n.table && (own == nil || !r.isValid(own))
	})
}

// btrees returns the indexes that lookups can use, with those that a partition has from the tables above it.
func (r *Replayer) btrees(table *catalog.Relation) []catalog.Index {
	var indexes []catalog.Index
	for holder := table; holder != nil; holder = holder.PartitionOf {
		own := slices.Clone(holder.Indexes)
		for _, n := range r.liveIndexes(holder) {
			if r.isValid(n) {
				own = append(own, n.leading)
			}
		}
		for _, index := range own {
			if index = sameColumns(table, index); index != nil {
				indexes = append(indexes, index)
			}
		}
	}
	return indexes
}
