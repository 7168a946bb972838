package ddl

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	pg "github.com/pganalyze/pg_query_go/v5"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/ir"
)

// use resolves a type with its collation, or says why it cannot.
func (r *Replayer) use(name *pg.TypeName, collate *pg.CollateClause) (use catalog.Use, unknown string) {
	use, err := r.cat.ResolveType(r.path, name)
	if errors.Is(err, catalog.ErrNoType) {
		use.Type = r.missingType(catalog.NameOf(name.Names))
		if len(name.ArrayBounds) > 0 {
			use.Type = use.Type.Array
		}
	} else if err != nil {
		return use, fmt.Sprintf("of an error at %s (%v)", r.place(), err)
	}
	if collate != nil {
		collation := catalog.NameOf(collate.Collname)
		if use.Collation = r.cat.Collation(r.path, collation); use.Collation == nil {
			return use, fmt.Sprintf("the schema does not define its collation %s before %s", collation, r.place())
		}
	}
	return use, ""
}

// typeOf resolves a type whose modifier does not matter.
func (r *Replayer) typeOf(name *pg.TypeName) *catalog.Type {
	if name == nil {
		return nil
	}
	use, _ := r.use(&pg.TypeName{Names: name.Names, ArrayBounds: name.ArrayBounds, PctType: name.PctType}, nil)
	return use.Type
}

// missingType stands in for a type that nothing has defined so far.
func (r *Replayer) missingType(name ir.Name) *catalog.Type {
	key := ir.Name{Schema: cmp.Or(name.Schema, CreationSchema(r.cat, r.path)), Name: name.Name}
	if r.missing[key] == nil {
		why := fmt.Sprintf("type %s, used at %s, is not defined in the schema", name, r.place())
		// Migrations often leave extensions to an administrator.
		if catalog.IsExtension(name.Name) && r.extensions[name.Name] == nil {
			why += ", which has no CREATE EXTENSION " + ir.QuoteIdent(name.Name) + " before it"
		}
		r.missing[key] = catalog.UnknownType(name.Name, why)
	}
	return r.missing[key]
}

// typeVacancy returns the schema in which a type of that name may be created, or nil.
func (r *Replayer) typeVacancy(name ir.Name) *catalog.Schema {
	s := r.home(name)
	if s == nil {
		return nil
	}
	if old := s.Types[name.Name]; old != nil && (!r.owns(&old.Object) || old.Relation != nil) {
		return nil
	}
	return s
}

// newType adds a type. Columns that were declared with it earlier get it too,
// so files need not come in the order in which they would run.
func (r *Replayer) newType(parts []*pg.Node, def catalog.Type) {
	name := catalog.NameOf(parts)
	s := r.typeVacancy(name)
	if s == nil {
		return
	}
	key := ir.Name{Schema: s.Name, Name: name.Name}
	t := r.missing[key]
	delete(r.missing, key)
	// Only an enum can be filled in without the risk of a type that contains itself.
	if t == nil || (def.Kind != catalog.Enum && (def.Over.Type == nil || !def.Over.Type.Schema.IsBuiltin())) {
		t = &catalog.Type{}
	}
	def.Name, def.Array = name.Name, t.Array
	*t = def
	s.AddType(t).Array.Schema = s
}

func (r *Replayer) createDomain(stmt *pg.CreateDomainStmt) {
	def := catalog.Type{Kind: catalog.Domain}
	if def.Over, def.Unknown = r.use(stmt.TypeName, stmt.CollClause); def.Unknown != "" {
		def.Kind, def.Over = catalog.Base, catalog.Use{}
	}
	r.newType(stmt.Domainname, def)
}

func (r *Replayer) createComposite(stmt *pg.CompositeTypeStmt) {
	s := r.vacancy(stmt.Typevar, false)
	if s == nil {
		return
	}
	composite := &catalog.Relation{Object: catalog.Object{Name: stmt.Typevar.Relname}, Kind: catalog.CompositeType}
	for _, def := range stmt.Coldeflist {
		r.defineColumn(composite, def.GetColumnDef())
	}
	r.addRelation(s, composite)
}

func (r *Replayer) createRange(stmt *pg.CreateRangeStmt) {
	name, options := catalog.NameOf(stmt.TypeName), Options(stmt.Params)
	s, subtype := r.typeVacancy(name), r.typeOf(options.typeName("subtype"))
	if s == nil || subtype == nil {
		return
	}
	multirange := options.name("multirange_type_name")
	s.AddRange(name.Name, cmp.Or(multirange.Name, multirangeName(name.Name)), subtype)
}

func multirangeName(name string) string {
	const suffix = "_multirange"
	if before, after, found := strings.Cut(name, "range"); found {
		return source.Truncate(before+"multirange"+after, source.MaxName)
	}
	return source.Truncate(name, source.MaxName-len(suffix)) + suffix
}

func (r *Replayer) alterEnum(stmt *pg.AlterEnumStmt) {
	t := r.cat.Type(r.path, catalog.NameOf(stmt.TypeName))
	if t == nil || t.Kind != catalog.Enum || !r.owns(&t.Object) || slices.Contains(t.Labels, stmt.NewVal) {
		return
	}
	if isRename(r.statement) {
		if i := slices.Index(t.Labels, stmt.OldVal); i >= 0 {
			t.Labels[i] = stmt.NewVal
			r.doubtLabel(stmt.OldVal)
		}
		return
	}
	at := slices.Index(t.Labels, stmt.NewValNeighbor)
	switch {
	case at < 0 || (stmt.NewValNeighbor == "" && stmt.NewValIsAfter):
		at = len(t.Labels)
	case stmt.NewValIsAfter:
		at++
	}
	t.Labels = slices.Insert(t.Labels, at, stmt.NewVal)
}

// isRename tells RENAME VALUE from ADD VALUE, which the tree does not when the old label is empty.
func isRename(statement source.Statement) bool {
	tokens := statement.Tokens()
	return len(tokens) > 2 && tokens[len(tokens)-2].Is("to")
}

func (r *Replayer) createCollation(stmt *pg.DefineStmt) {
	name, options := catalog.NameOf(stmt.Defnames), Options(stmt.Definition)
	s := r.home(name)
	if s == nil {
		return
	}
	if old := s.Collations[name.Name]; old != nil && (stmt.IfNotExists || !r.owns(&old.Object)) {
		return
	}
	collation := &catalog.Collation{
		Object:           catalog.Object{Schema: s, Name: name.Name},
		Nondeterministic: !options.Bool("deterministic", true),
	}
	if options.Find("from") != nil {
		if model := r.cat.Collation(r.path, options.name("from")); model != nil {
			collation.Nondeterministic, collation.Unknown = model.Nondeterministic, model.Unknown
		} else {
			collation.Unknown = fmt.Sprintf("it copies collation %s, which the schema does not define before %s", options.name("from"), r.place())
		}
	}
	s.Collations[name.Name] = collation
}
