package catalog

import (
	"embed"
	"io/fs"
	"maps"
	"slices"
)

// extensionFiles lists the objects of the extensions that come with PostgreSQL and that views often use.
//
//go:embed extensions/*.txt
var extensionFiles embed.FS

// Extension is the objects that one CREATE EXTENSION made.
type Extension struct {
	Types     []*Type
	Functions []*Function
	Operators []*Operator
}

// IsExtension reports whether the objects of an extension of that name are known.
func IsExtension(name string) bool {
	_, err := fs.Stat(extensionFiles, "extensions/"+name+".txt")
	return err == nil
}

// AddExtension puts the objects of an extension into s. It returns nil if they are not known.
func (c *Catalog) AddExtension(name string, s *Schema) *Extension {
	text, err := extensionFiles.ReadFile("extensions/" + name + ".txt")
	if err != nil {
		return nil
	}
	listed, made := load(string(text), newSchema(name), builtins().schema), &Extension{}
	for _, t := range listed.schema.Types {
		t.Move(s, t.Name)
		made.Types = append(made.Types, t)
	}
	for _, f := range slices.Concat(slices.Collect(maps.Values(listed.schema.Functions))...) {
		made.Functions = append(made.Functions, s.AddFunction(f))
	}
	for _, o := range slices.Concat(slices.Collect(maps.Values(listed.schema.Operators))...) {
		made.Operators = append(made.Operators, s.AddOperator(o))
	}
	c.Casts = slices.AppendSeq(c.Casts, maps.Values(listed.casts))
	return made
}
