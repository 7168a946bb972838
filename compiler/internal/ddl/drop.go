package ddl

import (
	"slices"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
)

func (r *Replayer) drop(stmt *pg.DropStmt) {
	for _, object := range stmt.Objects {
		r.dropObject(stmt.RemoveType, object, stmt.Behavior == pg.DropBehavior_DROP_CASCADE)
	}
}

func (r *Replayer) dropObject(kind pg.ObjectType, object *pg.Node, cascade bool) {
	name := catalog.NameOf(object.GetList().GetItems())
	switch {
	case kind == pg.ObjectType_OBJECT_INDEX:
		if n := r.index(name); n != nil {
			r.dropNamed(n)
		}
	case isRelationKind(kind):
		r.dropRelation(r.cat.Relation(r.path, name), cascade)
	case isFunctionKind(kind):
		r.dropFunction(r.function(object.GetObjectWithArgs()), cascade)
	case kind == pg.ObjectType_OBJECT_TYPE || kind == pg.ObjectType_OBJECT_DOMAIN:
		r.dropType(r.cat.Type(r.path, catalog.NameOf(object.GetTypeName().GetNames())), cascade)
	case kind == pg.ObjectType_OBJECT_COLLATION:
		r.dropCollation(r.cat.Collation(r.path, name), cascade)
	case kind == pg.ObjectType_OBJECT_OPERATOR:
		if o := r.operator(object.GetObjectWithArgs()); o != nil && r.owns(&o.Object) {
			o.Drop()
		}
	case kind == pg.ObjectType_OBJECT_CAST:
		types := object.GetList().GetItems()
		from, to := r.typeOf(types[0].GetTypeName()), r.typeOf(types[1].GetTypeName())
		r.dropCasts(func(cast *catalog.Cast) bool { return cast.From == from && cast.To == to })
	case kind == pg.ObjectType_OBJECT_SCHEMA:
		r.dropSchema(r.cat.Schemas[object.GetString_().GetSval()])
	case kind == pg.ObjectType_OBJECT_EXTENSION:
		r.dropExtension(object.GetString_().GetSval(), cascade)
	}
}

func (r *Replayer) dropRelation(relation *catalog.Relation, cascade bool) {
	if relation == nil || !isLive(relation) {
		return
	}
	owned := r.owns(&relation.Object)
	if owned {
		relation.Drop()
		for _, child := range r.children(relation) {
			r.dropRelation(child, cascade)
		}
	}
	if !cascade {
		return
	}
	for _, view := range r.readers(relation) {
		r.dropRelation(view, true)
	}
	if !owned {
		return
	}
	for _, other := range r.relations() {
		other.Constraints = slices.DeleteFunc(other.Constraints, func(c *catalog.Constraint) bool { return c.References == relation })
	}
	if relation.RowType != nil {
		r.dropUsers(relation.RowType)
	}
}

func (r *Replayer) dropType(t *catalog.Type, cascade bool) {
	switch {
	case t == nil || t.Schema.Types[t.Name] != t || !r.owns(&t.Object):
	case t.Relation != nil:
		r.dropRelation(t.Relation, cascade)
	default:
		t.Drop()
		// A range type takes its constructors and its multirange type along.
		if cascade || t.Kind == catalog.Range {
			r.dropUsers(t)
		}
	}
}

// dropUsers drops all that is defined in terms of a type.
func (r *Replayer) dropUsers(dropped *catalog.Type) {
	uses := func(t *catalog.Type) bool { return t == dropped || t == dropped.Array }
	r.doubtCasts(dropped.Name)
	r.dropColumns(func(column *catalog.Column) bool { return uses(column.Type) })
	r.dropCasts(func(cast *catalog.Cast) bool { return uses(cast.From) || uses(cast.To) })
	for _, s := range r.schemas() {
		for _, t := range s.Types {
			if uses(t.Over.Type) || uses(t.Elem) {
				r.dropType(t, true)
			}
		}
		for _, f := range flatten(s.Functions) {
			if uses(f.Result) || slices.ContainsFunc(f.Args, uses) {
				r.dropFunction(f, true)
			}
		}
	}
}

func (r *Replayer) dropColumns(match func(*catalog.Column) bool) {
	for _, relation := range r.relations() {
		for _, column := range slices.Clone(relation.Columns) {
			if match(column) {
				r.dropColumn(relation, column.Name, false, true)
			}
		}
	}
}

func (r *Replayer) dropCasts(match func(*catalog.Cast) bool) {
	kept := slices.DeleteFunc(r.cat.Casts[r.existingCasts:], match)
	r.cat.Casts = r.cat.Casts[:r.existingCasts+len(kept)]
}

func (r *Replayer) dropFunction(f *catalog.Function, cascade bool) {
	if f == nil || !r.owns(&f.Object) || !slices.Contains(f.Schema.Functions[f.Name], f) {
		return
	}
	f.Drop()
	if !cascade {
		return
	}
	r.doubtCalls(f.Name, "was dropped")
	r.dropCasts(func(cast *catalog.Cast) bool { return cast.Function == f })
	for _, s := range r.schemas() {
		for _, o := range flatten(s.Operators) {
			if o.Function == f {
				o.Drop()
			}
		}
		for _, aggregate := range flatten(s.Functions) {
			if slices.Contains(aggregate.Support, f) {
				r.dropFunction(aggregate, true)
			}
		}
	}
}

func (r *Replayer) dropCollation(collation *catalog.Collation, cascade bool) {
	if collation == nil || !r.owns(&collation.Object) {
		return
	}
	delete(collation.Schema.Collations, collation.Name)
	if cascade {
		r.doubtMentions(collation.Name, "collation "+collation.Name+" was dropped")
		r.dropColumns(func(column *catalog.Column) bool { return column.Collation == collation })
	}
}

// dropSchema always cascades: without CASCADE the schema was empty.
func (r *Replayer) dropSchema(s *catalog.Schema) {
	if s == nil || s.IsBuiltin() || r.holdsExisting(s) {
		return
	}
	for _, relation := range s.Relations {
		r.dropRelation(relation, true)
	}
	for _, t := range s.Types {
		r.dropType(t, true)
	}
	for _, f := range flatten(s.Functions) {
		r.dropFunction(f, true)
	}
	for _, collation := range s.Collations {
		r.dropCollation(collation, true)
	}
	delete(r.cat.Schemas, s.Name)
}
