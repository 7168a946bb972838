// Package compiler turns CREATE VIEW statements, and the schema that they
// read, into the ir.Program that keeps them exact.
package compiler

import (
	"context"
	"errors"
	"fmt"
	"path"
	"runtime"
	"slices"
	"strings"

	"github.com/trellisc/trellisc/compiler/internal/catalog"
	"github.com/trellisc/trellisc/compiler/internal/ddl"
	"github.com/trellisc/trellisc/compiler/internal/diag"
	"github.com/trellisc/trellisc/compiler/internal/live"
	"github.com/trellisc/trellisc/compiler/internal/lower"
	"github.com/trellisc/trellisc/compiler/internal/plan"
	"github.com/trellisc/trellisc/compiler/internal/source"
	"github.com/trellisc/trellisc/compiler/internal/viewfile"
	"github.com/trellisc/trellisc/ir"
)

// Input names what to compile.
type Input struct {
	// Files hold the views to maintain. They may also hold DDL and SET statements.
	Files []string
	// Schemas are DDL files, dumps or migration folders, read in order. Without
	// any, schema.sql beside the first file is read if there is one.
	Schemas []string
	// Migrations, when set, is a folder that is read as the schema if there is no
	// other: no Schemas, no schema.sql and no server. It may be empty or missing.
	Migrations string
	// DatabaseURL, when set, is a server whose catalog is read too.
	DatabaseURL string
	// Server, when set, is a catalog that has been read already. DatabaseURL is then not used.
	Server *Server
	// Texts holds the text of those of Files that are not to be read from disk. No schema.sql is sought beside one.
	Texts map[string]string
	// Variables are the psql variables with which each file starts, as psql --set gives them.
	Variables map[string]string
}

// Server is the catalog of a database at one moment. Any number of compiles can share it, also at the same time.
type Server struct {
	snapshot *live.Snapshot
}

// ReadServer reads the catalog of the database at url, in one read-only transaction.
func ReadServer(ctx context.Context, url string) (*Server, error) {
	snapshot, err := live.Read(ctx, url)
	if err != nil {
		return nil, err
	}
	return &Server{snapshot}, nil
}

// Result is the outcome of a compile that ran.
type Result struct {
	// Program is nil when any diagnostic is more than a warning.
	Program *ir.Program
	// Partial holds, where Program is nil, the views that compiled. One may read another that did not.
	Partial []*ir.View
	// Refused names the other views of the files.
	Refused []ir.Name
	// Diagnostics are sorted by position and hold no duplicates.
	Diagnostics []Diagnostic
	// Inputs lists the files that were read, in order.
	Inputs []string
}

// Compile compiles the views of in. Faults in the SQL are diagnostics of the
// result; an error means that the compile could not run, as when a path is
// unreadable or the server is out of reach.
func Compile(ctx context.Context, in Input) (*Result, error) {
	if len(in.Files) == 0 {
		return nil, errors.New("no view file to compile")
	}
	c := &compilation{catalog: catalog.New(), files: map[string]*source.File{}}
	var program *ir.Program
	var err error
	c.guard(ir.Span{}, func() { program, err = c.run(ctx, in) })
	if err != nil {
		return nil, err
	}
	result := &Result{Program: program, Inputs: c.inputs}
	if c.problems.Errors() > 0 {
		if result.Program = nil; program != nil {
			result.Partial = program.Views
		}
		result.Refused = slices.DeleteFunc(c.declared, func(name ir.Name) bool {
			return slices.ContainsFunc(result.Partial, func(view *ir.View) bool { return view.Name == name })
		})
		c.warnSkipped()
	}
	result.Diagnostics = diagnostics(c.problems.Problems, c.files, in.Files[0])
	return result, nil
}

// compilation is the state of one Compile.
type compilation struct {
	in       Input
	catalog  *catalog.Catalog
	replayer *ddl.Replayer
	problems diag.List

	files      map[string]*source.File
	scripts    map[string][]source.Statement // of each file, as written
	inputs     []string
	declared   []ir.Name      // the views of the files
	including  []string       // the files whose \i is being followed
	skipped    []diag.Problem // of statements in the schemas
	unreadable bool           // a file is not text, so that any name may seem to be missing
}

func (c *compilation) run(ctx context.Context, in Input) (*ir.Program, error) {
	views, err := c.load(ctx, in)
	for _, view := range views {
		c.declared = append(c.declared, view.Name)
	}
	if err != nil || c.unreadable {
		return nil, err
	}
	program := &ir.Program{}
	c.bindViews(views, func(bound *plan.View) *ir.View {
		if ctx.Err() != nil {
			return nil
		}
		view := lower.View(bound, &c.problems)
		if view != nil {
			view.Words, view.Inlined = source.Words(view.Query), bound.Inlined
			program.Views = append(program.Views, view)
		}
		return view
	})
	return program, ctx.Err()
}

// load fills the catalog, and returns the views to maintain.
func (c *compilation) load(ctx context.Context, in Input) ([]*viewfile.View, error) {
	c.in, c.scripts = in, map[string][]source.Statement{}
	server := in.Server
	if server == nil && in.DatabaseURL != "" {
		var err error
		if server, err = ReadServer(ctx, in.DatabaseURL); err != nil {
			return nil, err
		}
	}
	if server != nil {
		database := server.snapshot.Database()
		c.catalog = database.Catalog
		for _, file := range database.Files {
			c.files[file.Name] = file
		}
	}
	c.replayer = ddl.NewReplayer(c.catalog)
	if err := c.readSchemas(in); err != nil {
		return nil, err
	}
	c.skipped = slices.Clone(c.replayer.Skipped)
	views, err := c.readViews(in.Files)
	c.replayer.Finish()
	if server != nil {
		// Whatever the files hide, the server has shown.
		c.catalog.Gaps = nil
	}
	return views, err
}

// guard runs a step, and reports a panic in it as our own fault at span.
func (c *compilation) guard(span ir.Span, step func()) {
	defer func() {
		if cause := recover(); cause != nil {
			c.problems.Add(diag.Bug, span, fmt.Sprintf("%v, in %s", cause, panicSite()),
				"please report this message with the statement and the tables that it reads")
		}
	}()
	step()
}

// panicSite names the innermost function of this module on a panicking stack.
func panicSite() string {
	callers := make([]uintptr, 32)
	frames := runtime.CallersFrames(callers[:runtime.Callers(3, callers)])
	for {
		frame, more := frames.Next()
		if strings.Contains(frame.Function, "/trellisc/") || !more {
			return fmt.Sprintf("%s (%s:%d)", path.Base(frame.Function), path.Base(frame.File), frame.Line)
		}
	}
}
