package ddl_test

import (
	"fmt"
	"slices"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
)

// describe prints all that a catalog holds, a sorted line for each object.
func describe(cat *catalog.Catalog) []string {
	var lines []string
	for _, s := range cat.Schemas {
		if !s.IsBuiltin() {
			lines = append(lines, describeSchema(s)...)
		}
	}
	for _, c := range cat.Casts {
		// A range type comes with a cast to its multirange type, which no DDL shows.
		if c.To.Kind != catalog.Multirange {
			lines = append(lines, fmt.Sprint("cast ", typeName(c.From), typeName(c.To), c.Context, c.InOut, signature(c.Function)))
		}
	}
	slices.Sort(lines)
	return lines
}

func describeSchema(s *catalog.Schema) []string {
	lines := []string{"schema " + s.Name}
	for _, r := range s.Relations {
		if r.Kind != catalog.Sequence {
			lines = append(lines, describeRelation(r)...)
		}
	}
	for _, t := range s.Types {
		if t.Relation == nil {
			lines = append(lines, fmt.Sprintf("type %s kind %d %c of %s over %s %v %s",
				typeName(t), t.Kind, t.Category, typeName(t.Elem), describeUse(t.Over), t.Labels, t.Unknown))
		}
	}
	for _, c := range s.Collations {
		lines = append(lines, fmt.Sprint("collation ", c.QualifiedName(), c.Nondeterministic, c.Unknown))
	}
	for _, functions := range s.Functions {
		for _, f := range functions {
			lines = append(lines, describeFunction(f))
		}
	}
	for _, operators := range s.Operators {
		for _, o := range operators {
			lines = append(lines, fmt.Sprint("operator ", o.QualifiedName(), typeName(o.Left), typeName(o.Right), signature(o.Function)))
		}
	}
	return lines
}

func describeRelation(r *catalog.Relation) []string {
	name := r.QualifiedName().String()
	line := fmt.Sprintf("%s kind %d partitioned %t secure %t unlogged %t under %s %s",
		name, r.Kind, r.Partitioned, r.RowSecurity, r.Unlogged, relationNames(append([]*catalog.Relation{r.PartitionOf}, r.Inherits...)...), r.Unknown)
	lines := []string{line}
	for i, c := range r.Columns {
		lines = append(lines, fmt.Sprintf("%s column %02d %s %s not null %t virtual %t %s", name, i, c.Name, describeUse(c.Use), c.NotNull, c.Virtual, c.Unknown))
	}
	for i, index := range r.Indexes {
		line := fmt.Sprintf("%s index %d", name, i)
		for _, column := range index {
			line += " " + column.Name
		}
		lines = append(lines, line)
	}
	for i, key := range r.Constraints {
		line := fmt.Sprintf("%s key %d kind %d deferrable %t to %s", name, i, key.Kind, key.Deferrable, relationNames(key.References))
		for _, column := range key.Columns {
			line += " " + column.Name
		}
		// A partition's keys have names, but no statement can use them.
		if r.PartitionOf == nil {
			line += " named " + key.Name
		}
		lines = append(lines, line)
	}
	return lines
}

func describeFunction(f *catalog.Function) string {
	line := fmt.Sprintf("function %s %v kind %d gives %s set %t defaults %d variadic %t volatility %d %s %v %s",
		signature(f), f.ArgNames, f.Kind, typeName(f.Result), f.ReturnsSet, f.Defaults, f.Variadic, f.Volatility, f.Language, f.Settings, f.Unknown)
	if f.Language != "internal" {
		line += fmt.Sprint(f.Strict, f.Body, f.SQLBody != nil, len(f.DefaultValues), f.SearchPath, f.SearchPath == nil)
	}
	for _, output := range f.Outputs {
		line += " out " + output.Name + " " + typeName(output.Type)
	}
	for _, support := range f.Support {
		line += " by " + signature(support)
	}
	return line
}

func relationNames(relations ...*catalog.Relation) (names []string) {
	for _, r := range relations {
		if r != nil {
			names = append(names, r.QualifiedName().String())
		}
	}
	return names
}

func typeName(t *catalog.Type) string {
	if t == nil {
		return "-"
	}
	return t.QualifiedName().String()
}

func describeUse(use catalog.Use) string {
	text := fmt.Sprint(typeName(use.Type), use.Modifier)
	if use.Collation != nil && use.Collation != catalog.DefaultCollation() {
		text += " collate " + use.Collation.QualifiedName().String()
	}
	return text
}

func signature(f *catalog.Function) string {
	if f == nil {
		return "-"
	}
	var args []string
	for _, arg := range f.Args {
		args = append(args, typeName(arg))
	}
	return f.QualifiedName().String() + "(" + strings.Join(args, ", ") + ")"
}
