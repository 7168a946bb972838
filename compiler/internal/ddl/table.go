package ddl

import (
	"cmp"
	"fmt"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
)

// newRelation adds an empty relation, in place of any of its name unless keep
// is set. It returns nil where the statement is to have no effect.
func (r *Replayer) newRelation(name *pg.RangeVar, kind catalog.RelationKind, keep bool) *catalog.Relation {
	s := r.vacancy(name, keep)
	if s == nil {
		return nil
	}
	return r.addRelation(s, &catalog.Relation{Object: catalog.Object{Name: name.Relname}, Kind: kind})
}

// vacancy returns the schema in which a relation of that name may be created, or nil.
func (r *Replayer) vacancy(name *pg.RangeVar, keep bool) *catalog.Schema {
	if name.Relpersistence == "t" {
		return nil
	}
	s := r.home(RelationName(name))
	if s == nil {
		return nil
	}
	if old := s.Relations[name.Relname]; old != nil && (keep || !r.owns(&old.Object)) {
		return nil
	}
	if old := s.Types[name.Relname]; old != nil && !r.owns(&old.Object) {
		return nil
	}
	return s
}

func (r *Replayer) addRelation(s *catalog.Schema, relation *catalog.Relation) *catalog.Relation {
	if old := s.Relations[relation.Name]; old != nil {
		r.dropRelation(old, false)
	}
	return s.AddRelation(relation)
}

func (r *Replayer) createTable(stmt *pg.CreateStmt, kind catalog.RelationKind) {
	s := r.vacancy(stmt.Relation, stmt.IfNotExists)
	if s == nil {
		return
	}
	table := &catalog.Relation{
		Object: catalog.Object{Schema: s, Name: stmt.Relation.Relname}, Kind: kind,
		Partitioned: stmt.Partspec != nil, Unlogged: stmt.Relation.Relpersistence == "u",
	}
	for _, name := range stmt.InhRelations {
		if parent := r.model(table, name.GetRangeVar()); parent != nil {
			r.adopt(parent, table, stmt.Partbound != nil)
			r.inheritColumns(table, parent)
		}
	}
	if stmt.OfTypename != nil {
		name := catalog.NameOf(stmt.OfTypename.Names)
		if composite := r.model(table, &pg.RangeVar{Schemaname: name.Schema, Relname: name.Name}); composite != nil {
			r.typed[table], r.parents[composite] = composite, true
			r.inheritColumns(table, composite)
		}
	}
	var constraints []*pg.Constraint
	var indexed []*catalog.Relation
	for _, element := range stmt.TableElts {
		switch n := element.Node.(type) {
		case *pg.Node_ColumnDef:
			r.defineColumn(table, n.ColumnDef)
			constraints = append(constraints, columnConstraints(n.ColumnDef)...)
		case *pg.Node_Constraint:
			constraints = append(constraints, n.Constraint)
		case *pg.Node_TableLikeClause:
			if model := r.like(table, n.TableLikeClause); model != nil && n.TableLikeClause.Options&likeIndexes != 0 {
				indexed = append(indexed, model)
			}
		}
	}
	r.addRelation(s, table)
	for _, constraint := range mergeKeys(constraints) {
		// NOT VALID means nothing on a table that has no rows yet.
		constraint.SkipValidation = false
		r.addConstraint(table, constraint, false)
	}
	for _, model := range indexed {
		r.copyIndexes(table, model)
	}
}

// model returns a relation from which table takes columns. Without one, table is unknown.
func (r *Replayer) model(table *catalog.Relation, name *pg.RangeVar) *catalog.Relation {
	model := r.relation(name)
	switch {
	case model == nil:
		table.Unknown = fmt.Sprintf("it takes columns from %s, which the schema does not define before %s", RelationName(name), r.place())
	case model.Unknown != "":
		table.Unknown = fmt.Sprintf("it takes columns from %s, and %s", model.QualifiedName(), model.Unknown)
	}
	return model
}

// adopt makes child a partition of parent, or a table that inherits from it.
func (r *Replayer) adopt(parent, child *catalog.Relation, partition bool) {
	if isAncestor(child, parent) {
		return
	}
	r.parents[parent] = true
	if partition {
		child.PartitionOf = parent
	} else if !slices.Contains(child.Inherits, parent) {
		child.Inherits = append(child.Inherits, parent)
	}
}

func isAncestor(ancestor, table *catalog.Relation) bool {
	seen := []*catalog.Relation{table}
	for i := 0; i < len(seen); i++ {
		for _, parent := range append(slices.Clone(seen[i].Inherits), seen[i].PartitionOf) {
			if parent != nil && !slices.Contains(seen, parent) {
				seen = append(seen, parent)
			}
		}
	}
	return slices.Contains(seen, ancestor)
}

// children returns the tables that follow the columns of a table or a composite type.
func (r *Replayer) children(parent *catalog.Relation) []*catalog.Relation {
	if !r.parents[parent] {
		return nil
	}
	children := r.cat.Children(parent)
	for table, composite := range r.typed {
		if composite == parent {
			children = append(children, table)
		}
	}
	return children
}

// family returns table and, with recurse, all that follow its columns.
func (r *Replayer) family(table *catalog.Relation, recurse bool) []*catalog.Relation {
	family := []*catalog.Relation{table}
	for i := 0; recurse && i < len(family); i++ {
		for _, child := range r.children(family[i]) {
			if !slices.Contains(family, child) {
				family = append(family, child)
			}
		}
	}
	return family
}

func (r *Replayer) inheritColumns(table, parent *catalog.Relation) {
	for _, column := range parent.Columns {
		r.inheritColumn(table, column)
	}
}

func (r *Replayer) inheritColumn(table *catalog.Relation, from *catalog.Column) {
	column := *from
	column.NotNull = from.NotNull && !r.noInherit[from]
	if own := table.Column(from.Name); own != nil {
		own.NotNull = own.NotNull || column.NotNull
		return
	}
	table.Columns = append(table.Columns, &column)
	r.inherited[&column] = true
}

// The bits of TableLikeClause.Options.
const (
	likeGenerated = 1 << 4
	likeIndexes   = 1 << 6
)

func (r *Replayer) like(table *catalog.Relation, clause *pg.TableLikeClause) *catalog.Relation {
	model := r.model(table, clause.Relation)
	if model == nil {
		return nil
	}
	columns := model.Columns
	if model.Kind == catalog.PlainView || model.Kind == catalog.MaterializedView {
		columns = r.columnsOf(table, model.Query)
	}
	for _, from := range columns {
		r.inheritColumn(table, from)
		column := table.Column(from.Name)
		column.NotNull, column.Virtual = from.NotNull, from.Virtual && clause.Options&likeGenerated != 0
		delete(r.inherited, column)
	}
	return model
}

var serials = map[string]string{
	"smallserial": "int2", "serial2": "int2", "serial": "int4", "serial4": "int4", "bigserial": "int8", "serial8": "int8",
}

// defineColumn adds a column, or adds to the one that the table has from a parent.
func (r *Replayer) defineColumn(table *catalog.Relation, def *pg.ColumnDef) *catalog.Column {
	column := table.Column(def.Colname)
	if def.TypeName == nil {
		return column
	}
	if column == nil {
		column = &catalog.Column{Name: def.Colname}
		table.Columns = append(table.Columns, column)
	}
	delete(r.inherited, column)
	if name := catalog.NameOf(def.TypeName.Names); name.Schema == "" && serials[name.Name] != "" {
		column.Use, column.NotNull = catalog.Use{Type: catalog.Builtin(serials[name.Name])}, true
	} else {
		column.Use, column.Unknown = r.use(def.TypeName, def.CollClause)
	}
	column.Virtual = column.Virtual || slices.ContainsFunc(def.Constraints, func(node *pg.Node) bool {
		return node.GetConstraint().GetConname() == virtualMark
	})
	return column
}

// columnConstraints returns the constraints written on a column as if they were written on its table.
func columnConstraints(def *pg.ColumnDef) []*pg.Constraint {
	var constraints []*pg.Constraint
	name := []*pg.Node{pg.MakeStrNode(def.Colname)}
	for _, node := range def.Constraints {
		switch constraint := node.GetConstraint(); constraint.GetContype() {
		case pg.ConstrType_CONSTR_ATTR_DEFERRABLE, pg.ConstrType_CONSTR_ATTR_DEFERRED:
			if len(constraints) > 0 {
				constraints[len(constraints)-1].Deferrable = true
			}
		case pg.ConstrType_CONSTR_PRIMARY, pg.ConstrType_CONSTR_UNIQUE, pg.ConstrType_CONSTR_FOREIGN,
			pg.ConstrType_CONSTR_NOTNULL, pg.ConstrType_CONSTR_IDENTITY, pg.ConstrType_CONSTR_CHECK:
			constraint.Keys, constraint.FkAttrs = name, name
			constraints = append(constraints, constraint)
		}
	}
	return constraints
}

// mergeKeys puts the primary key first and leaves out keys that repeat another,
// as CREATE TABLE does. Both decide which names the keys get.
func mergeKeys(constraints []*pg.Constraint) []*pg.Constraint {
	var keys, others []*pg.Constraint
	for _, kind := range []pg.ConstrType{pg.ConstrType_CONSTR_PRIMARY, pg.ConstrType_CONSTR_UNIQUE} {
		for _, key := range constraints {
			if key.Contype != kind {
				continue
			}
			if i := slices.IndexFunc(keys, func(other *pg.Constraint) bool { return sameKey(key, other) }); i >= 0 {
				keys[i].Conname = cmp.Or(keys[i].Conname, key.Conname)
			} else {
				keys = append(keys, key)
			}
		}
	}
	for _, other := range constraints {
		if other.Contype != pg.ConstrType_CONSTR_PRIMARY && other.Contype != pg.ConstrType_CONSTR_UNIQUE {
			others = append(others, other)
		}
	}
	return append(keys, others...)
}

func sameKey(a, b *pg.Constraint) bool {
	return slices.Equal(words(a.Keys), words(b.Keys)) && slices.Equal(words(a.Including), words(b.Including)) &&
		a.Deferrable == b.Deferrable && a.NullsNotDistinct == b.NullsNotDistinct
}
