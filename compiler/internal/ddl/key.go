package ddl

import (
	"cmp"
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

// columnsNamed returns nil unless the table has all the columns.
func columnsNamed(table *catalog.Relation, names []string) []*catalog.Column {
	var columns []*catalog.Column
	for _, name := range names {
		column := table.Column(name)
		if column == nil {
			return nil
		}
		columns = append(columns, column)
	}
	return columns
}

func columnNames(columns []*catalog.Column) []string {
	var names []string
	for _, column := range columns {
		names = append(names, column.Name)
	}
	return names
}

func (r *Replayer) addConstraint(table *catalog.Relation, def *pg.Constraint, recurse bool) {
	switch def.Contype {
	case pg.ConstrType_CONSTR_NOTNULL, pg.ConstrType_CONSTR_IDENTITY:
		r.addNotNull(table, catalog.NameOf(def.Keys).Name, def, recurse)
	case pg.ConstrType_CONSTR_CHECK:
		if call := def.RawExpr.GetFuncCall(); catalog.NameOf(call.GetFuncname()).Name == notNullMark {
			column := def.Keys
			if len(call.Args) > 0 {
				column = call.Args[0].GetColumnRef().GetFields()
			}
			r.addNotNull(table, catalog.NameOf(column).Name, def, recurse && !def.IsNoInherit)
		}
	case pg.ConstrType_CONSTR_PRIMARY, pg.ConstrType_CONSTR_UNIQUE:
		r.addKey(table, def, recurse)
	case pg.ConstrType_CONSTR_FOREIGN:
		r.addForeignKey(table, def)
	case pg.ConstrType_CONSTR_EXCLUSION:
		r.addExclusion(table, def)
	}
}

// addNotNull names the constraint, as PostgreSQL 18 does and lets it be dropped by.
func (r *Replayer) addNotNull(table *catalog.Relation, name string, def *pg.Constraint, recurse bool) {
	column := table.Column(name)
	if column == nil {
		return
	}
	n := &named{table: table, columns: []*catalog.Column{column}, isConstraint: true, isNotNull: true}
	r.register(n, def.GetConname(), []string{name}, "not_null")
	r.noInherit[column] = def.GetIsNoInherit()
	if !def.GetSkipValidation() {
		r.setNotNull(table, name, true, recurse)
	}
}

func (r *Replayer) setNotNull(table *catalog.Relation, name string, notNull, recurse bool) {
	for _, column := range r.familyColumns(table, name, recurse) {
		column.NotNull = notNull
	}
}

func (r *Replayer) addKey(table *catalog.Relation, def *pg.Constraint, recurse bool) {
	var n *named
	if def.Indexname != "" {
		if n = r.index(ir.Name{Schema: table.Schema.Name, Name: def.Indexname}); n == nil || n.key == nil {
			return
		}
		r.setName(n, cmp.Or(def.Conname, n.name))
		n.isConstraint = true
	} else {
		keys := slices.DeleteFunc(words(def.Keys), func(name string) bool { return name == overlapsMark })
		names := slices.Concat(keys, words(def.Including))
		n = &named{table: table, columns: columnsNamed(table, names), isIndex: true, isConstraint: true}
		if n.columns == nil {
			return
		}
		n.key = &catalog.Constraint{Kind: catalog.Unique, Columns: n.columns[:len(keys)]}
		if len(keys) == len(def.Keys) {
			n.leading = n.key.Columns
		}
		if !recurse {
			n.awaits = r.children(table)
		}
		if def.Contype == pg.ConstrType_CONSTR_PRIMARY {
			r.register(n, def.Conname, nil, "pkey")
		} else {
			r.register(n, def.Conname, names, "key")
		}
		table.Constraints = append(table.Constraints, n.key)
	}
	n.key.Deferrable = def.Deferrable
	if def.Contype == pg.ConstrType_CONSTR_PRIMARY {
		// A table has one, so any other was dropped under a name that replay did not know.
		if old := table.PrimaryKey(); old != nil {
			removeKey(table, old)
			if other := r.constraint(table, old.Name); other != nil && other != n {
				r.forget(other)
			}
		}
		n.key.Kind = catalog.PrimaryKey
		for _, column := range n.key.Columns {
			r.setNotNull(table, column.Name, true, recurse)
		}
	}
}

func (r *Replayer) addForeignKey(table *catalog.Relation, def *pg.Constraint) {
	names := words(def.FkAttrs)
	n := &named{table: table, columns: columnsNamed(table, names), isConstraint: true}
	if target := r.relation(def.Pktable); target != nil && n.columns != nil {
		n.key = &catalog.Constraint{Kind: catalog.ForeignKey, Columns: n.columns, Deferrable: def.Deferrable, References: target}
	}
	r.register(n, def.Conname, names, "fkey")
	if !def.SkipValidation {
		r.validate(n)
	}
}

func (r *Replayer) validate(n *named) {
	switch {
	case n.isNotNull:
		r.setNotNull(n.table, n.columns[0].Name, true, !r.noInherit[n.columns[0]])
	case n.key != nil && !slices.Contains(n.table.Constraints, n.key):
		n.table.Constraints = append(n.table.Constraints, n.key)
	}
}

func (r *Replayer) dropNamed(n *named) {
	r.forget(n)
	removeKey(n.table, n.key)
	r.dropFromPartitions(n)
	if n.isNotNull {
		r.setNotNull(n.table, n.columns[0].Name, false, true)
	}
}

func removeKey(table *catalog.Relation, key *catalog.Constraint) {
	table.Constraints = slices.DeleteFunc(table.Constraints, func(c *catalog.Constraint) bool { return c == key })
}

// copyKey gives table a key like one of model, or of a table above model.
func (r *Replayer) copyKey(table, model *catalog.Relation, from *catalog.Constraint) {
	key, names := *from, columnNames(from.Columns)
	if key.Columns = columnsNamed(table, names); key.Columns == nil {
		return
	}
	n := &named{table: table, columns: key.Columns, isIndex: key.Kind != catalog.ForeignKey, isConstraint: true, key: &key}
	if n.isIndex && slices.ContainsFunc(r.btrees(model), func(index catalog.Index) bool { return slices.Equal(columnNames(index), names) }) {
		n.leading = key.Columns
	}
	switch {
	case key.Kind == catalog.ForeignKey:
		r.register(n, key.Name, nil, "")
	case key.Kind == catalog.PrimaryKey:
		r.register(n, "", nil, "pkey")
	case r.find(from.Name, func(other *named) bool { return !other.isConstraint }) != nil:
		n.isConstraint = false
		r.register(n, "", names, "idx")
	default:
		r.register(n, "", names, "key")
	}
	r.validate(n)
}

// keysFromParents returns the keys that a partition has only because a table above it has them.
func keysFromParents(table *catalog.Relation) []*catalog.Constraint {
	var keys []*catalog.Constraint
	for parent := table.PartitionOf; parent != nil; parent = parent.PartitionOf {
		for _, from := range parent.Constraints {
			key := *from
			key.Columns = columnsNamed(table, columnNames(from.Columns))
			same := func(other *catalog.Constraint) bool {
				return other.Kind == key.Kind && other.References == key.References && slices.Equal(other.Columns, key.Columns)
			}
			if key.Columns != nil && !slices.ContainsFunc(table.Constraints, same) && !slices.ContainsFunc(keys, same) {
				keys = append(keys, &key)
			}
		}
	}
	return keys
}
