package assess

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/trellisc/trellisc/compiler"
	"github.com/trellisc/trellisc/ir"
)

const (
	takeOver = "SET trellis.take_over = on;\n"
	preface  = `-- These views replace the plain and materialized views of their names, which serve readers until the
-- first build is done. Remove the jobs that refresh them. To have a view always exact, as a plain one
-- is, put SET trellis.live = on; before it.
`
)

// definition returns the view as its file has it.
func (v *serverView) definition() string {
	var sets, resets string
	for _, s := range v.settings {
		sets, resets = sets+s.set()+"\n", resets+"RESET "+s.name+";\n"
	}
	return fmt.Sprintf("\n%sCREATE %s %s AS\n%s;\n%s", sets, strings.ToUpper(string(v.kind())), v.name(), v.Query, resets)
}

func (a *Assessor) compileTogether(ctx context.Context, views []*serverView) (string, *compiler.Result, error) {
	const path = "assessed.sql"
	text := preface + takeOver
	for _, view := range views {
		text += view.definition()
	}
	result, err := compiler.Compile(ctx, compiler.Input{Files: []string{path}, Texts: map[string]string{path: text}, Server: a.catalog})
	return text, result, err
}

// compile returns the view's program, or nil once it has given the view a refusal.
func (a *Assessor) compile(ctx context.Context, view *serverView) (*ir.Program, error) {
	if view.tried {
		return view.program, nil
	}
	view.tried = true
	refuse := func(message, remedy string) (*ir.Program, error) {
		view.refusal = compiler.Diagnostic{Message: message, Remedy: remedy}
		return nil, ctx.Err()
	}
	switch view.read(ctx, a.session, a.environment.path); {
	case view.unread != nil:
		return refuse("its definition cannot be read: "+describe(view.unread), "assess it again later")
	case view.Invoker:
		return refuse("it is a security_invoker view, and one table cannot hold what each reader is allowed to see",
			"maintain the costly part under another name, and let this view read that")
	case view.Writable:
		return refuse("it has triggers or rules for writes, and a maintained view takes none",
			"maintain the query under another name, and let this view read that")
	}
	for {
		result, err := a.compileWithSettings(ctx, view)
		if err != nil {
			return nil, err
		}
		if view.program = result.Program; view.program != nil {
			for _, warning := range result.Diagnostics {
				view.warnings = append(view.warnings, warning.Message)
			}
			return view.program, nil
		}
		errs := slices.DeleteFunc(result.Diagnostics, func(d compiler.Diagnostic) bool { return !isError(d) })
		// A materialized view as a source is an obstacle only until it is taken over too.
		if i := slices.IndexFunc(errs, func(d compiler.Diagnostic) bool { return a.find(d.Materialized) == nil }); i >= 0 {
			return refuse(errs[i].Message, errs[i].Remedy)
		}
		lower := a.find(errs[0].Materialized)
		if program, err := a.compile(ctx, lower); err != nil {
			return nil, err
		} else if program == nil || slices.Contains(view.lowers, lower) {
			view.unread = lower.unread
			return refuse(fmt.Sprintf("it reads the materialized view %s, which cannot be taken over with it: %s",
				lower.name(), lower.refusal.Message), lower.refusal.Remedy)
		}
		view.lowers = appendNew(view.lowers, append(slices.Clone(lower.lowers), lower)...)
	}
}

// compileWithSettings gives the view its standing settings, and those others that spare it a refusal or a warning.
func (a *Assessor) compileWithSettings(ctx context.Context, view *serverView) (*compiler.Result, error) {
	standing, demanded := a.environment.standing(view.path), a.environment.demanded
	try := func(settings []setting) (*compiler.Result, error) {
		view.settings = slices.Concat(standing, settings)
		_, result, err := a.compileTogether(ctx, append(slices.Clone(view.lowers), view))
		return result, err
	}
	bare, err := try(nil)
	if err != nil || len(bare.Diagnostics) == 0 {
		return bare, err
	}
	best, err := try(demanded)
	switch {
	case err == nil && best.Program == nil && bare.Program != nil:
		return try(nil)
	case err != nil || best.Program == nil:
		return best, err
	}
	needed := demanded
	for _, s := range demanded {
		fewer := slices.DeleteFunc(slices.Clone(needed), func(other setting) bool { return other == s })
		if result, err := try(fewer); err != nil {
			return nil, err
		} else if result.Program != nil && len(result.Diagnostics) <= len(best.Diagnostics) {
			needed, best = fewer, result
		}
	}
	view.settings = slices.Concat(standing, needed)
	return best, nil
}

// together returns the views with the materialized views that they read or that read them, as none of those can stay
// as it is. Blockers are the ones among the readers that cannot be maintained.
func (a *Assessor) together(ctx context.Context, views ...*serverView) (all, blockers []*serverView, err error) {
	all = slices.Clone(views)
	for i := 0; i < len(all); i++ {
		all = appendNew(all, all[i].lowers...)
		for _, reader := range a.views {
			if !slices.Contains(all[i].Readers, reader.OID) {
				continue
			}
			if program, err := a.compile(ctx, reader); err != nil {
				return nil, nil, err
			} else if program == nil {
				blockers = appendNew(blockers, reader)
			} else {
				all = appendNew(all, reader)
			}
		}
	}
	return all, blockers, nil
}

// TakeOver returns a view file that takes over views which View did not refuse, and the names of all that it holds.
func (a *Assessor) TakeOver(ctx context.Context, names []string) (text string, taken []string, err error) {
	var chosen []*serverView
	for _, name := range names {
		if view := a.find(name); view.program != nil {
			chosen = appendNew(chosen, view)
		}
	}
	views, _, err := a.together(ctx, chosen...)
	if err != nil || len(views) == 0 {
		return "", nil, err
	}
	text, result, err := a.compileTogether(ctx, views)
	if err != nil {
		return "", nil, err
	}
	if i := slices.IndexFunc(result.Diagnostics, isError); i >= 0 {
		return "", nil, fmt.Errorf("these views cannot be taken over in one file, because of %s: %s", result.Diagnostics[i].View, result.Diagnostics[i].Message)
	}
	for _, view := range views {
		taken = append(taken, view.name().String())
	}
	return text, taken, nil
}

func appendNew[T comparable](list []T, more ...T) []T {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
