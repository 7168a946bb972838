package compiler

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/migrate"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/compiler/internal/viewfile"
	"github.com/trellisc/trellisc/internal/lib/printable"
)

// maxIncludeDepth bounds \i within \i.
const maxIncludeDepth = 8

// schemas returns the paths that were given, or else the default.
func (in Input) schemas() []string {
	_, given := in.Texts[in.Files[0]]
	switch beside := filepath.Join(filepath.Dir(in.Files[0]), "schema.sql"); {
	case len(in.Schemas) > 0:
		return in.Schemas
	case !given && isFile(beside):
		return []string{beside}
	case in.Migrations != "" && in.Server == nil && in.DatabaseURL == "" && migrate.HasScripts(in.Migrations):
		return []string{in.Migrations}
	}
	return nil
}

func (c *compilation) readSchemas(in Input) error {
	for _, schema := range in.schemas() {
		paths, err := c.schemaFiles(schema)
		if err != nil {
			return err
		}
		for _, path := range paths {
			// A view file may well lie among the migrations.
			if containsFile(in.Files, path) {
				continue
			}
			statements, err := c.read(path, source.NewPsql(c.in.Variables))
			if err != nil {
				return err
			}
			c.warnUnclosed(statements)
			c.replayer.NewSession()
			for _, statement := range statements {
				c.guard(statement.Span(), func() { c.replayer.Replay(statement) })
			}
		}
	}
	return nil
}

// warnUnclosed reports a quote that swallows the rest of a schema file, where a later ALTER may be lost.
func (c *compilation) warnUnclosed(statements []source.Statement) {
	if len(statements) == 0 {
		return
	}
	if problem := statements[len(statements)-1].Unclosed(); problem != nil {
		c.problems.Add(diag.Warning, problem.Span, "the rest of the file is skipped: "+problem.Message, problem.Remedy)
	}
}

// maxSkipped bounds the warnings about one schema, which may not be SQL at all.
const maxSkipped = 3

// warnSkipped shows the statements that replay could make nothing of, as they may be why a compile failed.
func (c *compilation) warnSkipped() {
	for _, problem := range c.skipped[:min(len(c.skipped), maxSkipped)] {
		c.problems.Add(diag.Warning, problem.Span, "a statement of the schema is skipped: "+problem.Message, problem.Remedy)
	}
}

func (c *compilation) schemaFiles(path string) ([]string, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, unreadable(path, err)
	}
	if !info.IsDir() {
		return []string{path}, nil
	}
	folder, err := migrate.Read(path)
	c.problems.Problems = append(c.problems.Problems, folder.Doubts...)
	for _, program := range folder.Code {
		c.replayer.AddGap("the migration " + program)
	}
	return folder.Files, err
}

func (c *compilation) readViews(paths []string) ([]*viewfile.View, error) {
	reader := viewfile.Reader{Catalog: c.catalog, Replayer: c.replayer, Problems: &c.problems}
	var empty []*source.File
	for i, path := range paths {
		if containsFile(paths[:i], path) {
			continue
		}
		errorsBefore := c.problems.Errors()
		statements, err := c.read(path, source.NewPsql(c.in.Variables))
		if err != nil {
			return nil, err
		}
		c.guard(c.files[path].Span(0, 0), func() {
			if !reader.Read(statements) && c.problems.Errors() == errorsBefore {
				empty = append(empty, c.files[path])
			}
		})
	}
	class := diag.Invalid
	if len(reader.Views) > 0 {
		class = diag.Warning
	}
	for _, file := range empty {
		c.problems.Add(class, file.Span(0, 0), "the file defines no view",
			"write CREATE VIEW name AS before the query; a file of tables goes after --schema")
	}
	return reader.Views, nil
}

// read returns the SQL statements of a file and of the files that it includes, as psql would send them.
func (c *compilation) read(path string, psql *source.Psql) ([]source.Statement, error) {
	written, err := c.script(path)
	if err != nil {
		return nil, err
	}
	var statements []source.Statement
	for _, statement := range written {
		sql, includes := psql.Run(statement, &c.problems)
		statements = append(statements, sql...)
		for _, include := range includes {
			included, err := c.include(statement, include, psql)
			if err != nil {
				return nil, err
			}
			statements = append(statements, included...)
		}
	}
	return statements, nil
}

// script returns the statements and psql commands of a file, without the parts that a migration does not run on its way up.
func (c *compilation) script(path string) ([]source.Statement, error) {
	if written, known := c.scripts[path]; known {
		return written, nil
	}
	file, problem, err := c.open(path)
	if err != nil {
		return nil, unreadable(path, err)
	}
	c.files[path], c.scripts[path], c.inputs = file, nil, append(c.inputs, path)
	if problem != nil {
		c.problems.Problems = append(c.problems.Problems, *problem)
		c.unreadable = true
		return nil, nil
	}
	written, generated := migrate.Up(file)
	if generated {
		c.replayer.AddGap("what trellisc generated in " + path)
	}
	c.scripts[path] = written
	return written, nil
}

func (c *compilation) open(path string) (*source.File, *diag.Problem, error) {
	if text, given := c.in.Texts[path]; given {
		file, problem := source.Decode(path, []byte(text))
		return file, problem, nil
	}
	return source.Read(path)
}

func (c *compilation) include(command source.Statement, include source.Include, psql *source.Psql) ([]source.Statement, error) {
	path := include.Path
	if !filepath.IsAbs(path) && (include.Relative || !isFile(path)) {
		path = filepath.Join(filepath.Dir(command.File.Name), path)
	}
	switch {
	case !isFile(path):
		c.problems.Add(diag.Warning, command.Span(), "the included file is not found, so nothing in it is known",
			"correct the path, or name the file with --schema")
	case len(c.including) >= maxIncludeDepth || containsFile(c.including, path):
		c.problems.Add(diag.Invalid, command.Span(),
			fmt.Sprintf("files include one another in a circle, or more than %d deep", maxIncludeDepth), "remove this line")
	default:
		c.including = append(c.including, command.File.Name)
		defer func() { c.including = c.including[:len(c.including)-1] }()
		return c.read(path, psql)
	}
	return nil, nil
}

func unreadable(path string, err error) error {
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		err = failure.Err
	}
	return fmt.Errorf("cannot read %s: %w", printable.Line(path), err)
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

// containsFile reports whether one of paths leads to the same file as path.
func containsFile(paths []string, path string) bool {
	info, err := os.Stat(path)
	return err == nil && slices.ContainsFunc(paths, func(other string) bool {
		otherInfo, err := os.Stat(other)
		return err == nil && os.SameFile(info, otherInfo)
	})
}
