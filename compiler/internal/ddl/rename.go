package ddl

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/ir"
)

func isRelationKind(kind pg.ObjectType) bool {
	return slices.Contains([]pg.ObjectType{
		pg.ObjectType_OBJECT_TABLE, pg.ObjectType_OBJECT_VIEW, pg.ObjectType_OBJECT_MATVIEW,
		pg.ObjectType_OBJECT_FOREIGN_TABLE, pg.ObjectType_OBJECT_SEQUENCE, pg.ObjectType_OBJECT_INDEX,
	}, kind)
}

func isFunctionKind(kind pg.ObjectType) bool {
	return slices.Contains([]pg.ObjectType{
		pg.ObjectType_OBJECT_FUNCTION, pg.ObjectType_OBJECT_PROCEDURE,
		pg.ObjectType_OBJECT_ROUTINE, pg.ObjectType_OBJECT_AGGREGATE,
	}, kind)
}

func (r *Replayer) rename(stmt *pg.RenameStmt) {
	switch stmt.RenameType {
	case pg.ObjectType_OBJECT_COLUMN, pg.ObjectType_OBJECT_ATTRIBUTE:
		if table := r.relation(stmt.Relation); table != nil && !table.Schema.IsBuiltin() {
			r.renameColumn(table, stmt.Subname, stmt.Newname)
		}
	case pg.ObjectType_OBJECT_TABCONSTRAINT:
		if n := r.constraint(r.relation(stmt.Relation), stmt.Subname); n != nil {
			r.setName(n, stmt.Newname)
		}
	case pg.ObjectType_OBJECT_SCHEMA:
		r.renameSchema(stmt.Subname, stmt.Newname)
	default:
		r.move(stmt.RenameType, stmt.Relation, stmt.Object, ir.Name{Name: stmt.Newname})
	}
}

func (r *Replayer) setSchema(stmt *pg.AlterObjectSchemaStmt) {
	r.move(stmt.ObjectType, stmt.Relation, stmt.Object, ir.Name{Schema: stmt.Newschema})
}

// move gives an object the parts of a new name that are set.
func (r *Replayer) move(kind pg.ObjectType, relation *pg.RangeVar, object *pg.Node, to ir.Name) {
	name := catalog.NameOf(object.GetList().GetItems())
	switch {
	case isRelationKind(kind):
		if found := r.relation(relation); found != nil {
			r.moveRelation(found, to)
		} else if n := r.index(RelationName(relation)); n != nil && to.Name != "" {
			r.setName(n, to.Name)
		}
	case isFunctionKind(kind):
		r.moveFunction(r.function(object.GetObjectWithArgs()), to)
	case kind == pg.ObjectType_OBJECT_TYPE || kind == pg.ObjectType_OBJECT_DOMAIN:
		r.moveType(r.cat.Type(r.path, name), to)
	case kind == pg.ObjectType_OBJECT_EXTENSION:
		r.moveExtension(object.GetString_().GetSval(), to)
	case kind == pg.ObjectType_OBJECT_COLLATION:
		r.moveCollation(r.cat.Collation(r.path, name), to)
	case kind == pg.ObjectType_OBJECT_OPERATOR:
		r.moveOperator(r.operator(object.GetObjectWithArgs()), to)
	}
}

// destination completes the new name of an object. The schema is nil if the object is to stay as it is.
func (r *Replayer) destination(object *catalog.Object, to ir.Name) (*catalog.Schema, string) {
	if to.Schema == "" {
		to.Schema = object.Schema.Name
	} else {
		to.Name = object.Name
	}
	if !r.owns(object) || to == object.QualifiedName() {
		return nil, ""
	}
	return r.home(to), to.Name
}

// In what follows, a new name that is taken means that the server has seen this
// rename already. The object under the old name is then only an echo of it.

func (r *Replayer) moveRelation(relation *catalog.Relation, to ir.Name) {
	switch s, name := r.destination(&relation.Object, to); {
	case s == nil:
	case s.Relations[name] != nil && !r.owns(&s.Relations[name].Object):
		r.dropRelation(relation, false)
	default:
		r.doubtCasts(relation.Name)
		relation.Move(s, name)
	}
}

func (r *Replayer) moveType(t *catalog.Type, to ir.Name) {
	if t == nil || t.Kind == catalog.Array {
		return
	}
	if t.Relation != nil {
		r.moveRelation(t.Relation, to)
		return
	}
	switch s, name := r.destination(&t.Object, to); {
	case s == nil:
	case s.Types[name] != nil && !r.owns(&s.Types[name].Object):
		t.Drop()
	default:
		r.doubtCasts(t.Name)
		t.Move(s, name)
	}
}

func (r *Replayer) moveFunction(f *catalog.Function, to ir.Name) {
	if f == nil {
		return
	}
	switch s, name := r.destination(&f.Object, to); {
	case s == nil:
	case overload(s, name, f.Args) != nil:
		f.Drop()
	default:
		r.doubtCalls(f.Name, "was renamed or moved")
		f.Move(s, name)
	}
}

func (r *Replayer) moveCollation(collation *catalog.Collation, to ir.Name) {
	if collation == nil {
		return
	}
	s, name := r.destination(&collation.Object, to)
	if s == nil {
		return
	}
	r.doubtMentions(collation.Name, "collation "+collation.Name+" was renamed or moved")
	delete(collation.Schema.Collations, collation.Name)
	if s.Collations[name] == nil {
		collation.Schema, collation.Name = s, name
		s.Collations[name] = collation
	}
}

func (r *Replayer) moveOperator(o *catalog.Operator, to ir.Name) {
	if o == nil {
		return
	}
	if s, _ := r.destination(&o.Object, to); s != nil {
		o.Drop()
		s.AddOperator(o)
	}
}

func (r *Replayer) renameColumn(table *catalog.Relation, from, to string) {
	switch {
	case table.Kind == catalog.PlainView:
		r.renameViewColumn(table, from, to)
	case r.existingColumns[table.Column(to)]:
		r.dropColumn(table, from, true, false)
	case table.Column(to) == nil:
		for _, column := range r.familyColumns(table, from, true) {
			column.Name = to
		}
		// Views follow the columns of the tables that they read, but not the fields of values.
		r.doubtFields(from)
	}
}

func (r *Replayer) renameSchema(from, to string) {
	s := r.cat.Schemas[from]
	if s == nil || s.IsBuiltin() || r.holdsExisting(s) {
		return
	}
	if r.cat.Schemas[to] != nil {
		r.dropSchema(s)
		return
	}
	for name := range s.Types {
		r.doubtCasts(name)
	}
	for name := range s.Functions {
		r.doubtCalls(name, "moved with its schema")
	}
	delete(r.cat.Schemas, from)
	s.Name = to
	r.cat.Schemas[to] = s
}

func (r *Replayer) holdsExisting(s *catalog.Schema) bool {
	return slices.ContainsFunc(members(s), func(object *catalog.Object) bool { return r.existing[object] })
}
