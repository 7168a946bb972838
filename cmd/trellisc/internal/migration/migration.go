// Package migration writes a compile's SQL as the next migration of a migration tool.
package migration

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/trellisc/trellisc/cmd/trellisc/internal/output"
	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/ir"
)

const (
	timestampLayout = "20060102150405"
	// viewPrefix starts the comments by which later migrations know what this one installed.
	viewPrefix = "-- trellisc maintains "
)

var versioned = regexp.MustCompile(`^([0-9]+)(.*)$`)

// Folder is a folder of migrations, as one generated package sees it.
type Folder struct {
	Tool Tool
	Dir  string
	// Package tells our migrations from those of other compiles in the folder.
	Package string
}

// entry is a file whose name starts with a version.
type entry struct {
	version      uint64
	digits, rest string
}

// history is what our earlier migrations have left in the database.
type history struct {
	install string // of the newest
	views   map[string]bool
}

// Plan returns the files of a migration that installs program, or none if our newest one does.
func (f Folder) Plan(program *ir.Program, now time.Time) ([]output.Change, error) {
	entries, err := f.list()
	if err != nil {
		return nil, err
	}
	past, err := f.read(entries)
	if err != nil {
		return nil, err
	}
	install := emit.Install(program)
	if normalise(install) == past.install {
		return nil, nil
	}
	var preamble strings.Builder
	for _, view := range program.Views {
		preamble.WriteString(viewPrefix + view.Name.String() + "\n")
	}
	files, err := f.Tool.files(preamble.String(), install, past.restore(program))
	if err != nil {
		return nil, err
	}
	stem := filepath.Join(f.Dir, f.nextVersion(entries, now)+f.title())
	var changes []output.Change
	for _, suffix := range slices.Sorted(maps.Keys(files)) {
		changes = append(changes, output.Change{Path: stem + suffix, New: []byte(files[suffix])})
	}
	return changes, nil
}

func (f Folder) title() string { return "_trellisc_" + f.Package }

// list returns the folder's migrations, oldest first.
func (f Folder) list() ([]entry, error) {
	files, err := os.ReadDir(f.Dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var entries []entry
	for _, file := range files {
		parts := versioned.FindStringSubmatch(file.Name())
		if parts == nil || file.IsDir() {
			continue
		}
		version, err := strconv.ParseUint(parts[1], 10, 63)
		if err != nil {
			return nil, fmt.Errorf("the version of %s is too large to count on from", filepath.Join(f.Dir, file.Name()))
		}
		entries = append(entries, entry{version, parts[1], parts[2]})
	}
	slices.SortStableFunc(entries, func(a, b entry) int { return cmp.Compare(a.version, b.version) })
	return entries, nil
}

func (f Folder) read(entries []entry) (history, error) {
	past := history{views: map[string]bool{}}
	for _, e := range entries {
		if e.rest != f.title()+f.Tool.upSuffix {
			continue
		}
		text, err := os.ReadFile(filepath.Join(f.Dir, e.digits+e.rest))
		if err != nil {
			return history{}, err
		}
		// Above the header may stand the user's own statements, such as a detach and an ALTER TABLE.
		above, below, ours := strings.Cut(string(text), "-- "+output.Header)
		if !ours {
			continue
		}
		past.install = normalise("-- " + output.Header + f.Tool.upPart(below))
		for line := range strings.Lines(above) {
			if name, ok := strings.CutPrefix(strings.TrimSpace(line), viewPrefix); ok {
				past.views[name] = true
			}
		}
	}
	return past, nil
}

// normalise allows for what editors and checkouts do to line ends.
func normalise(sql string) string {
	return strings.TrimSpace(strings.ReplaceAll(sql, "\r\n", "\n")) + "\n"
}

// restore returns the SQL that leads from program back to the history. Views that
// program adds go first, except those that an older view reads until it is restored.
func (h history) restore(program *ir.Program) string {
	if h.install == "" {
		return emit.Uninstall(program)
	}
	var first, last []*ir.View
	read := map[ir.Name]bool{}
	for _, view := range slices.Backward(program.Views) {
		switch {
		case h.views[view.Name.String()]:
		case read[view.Name]:
			last = slices.Insert(last, 0, view)
		default:
			first = slices.Insert(first, 0, view)
			continue
		}
		for _, source := range view.Sources {
			read[source.Table] = true
		}
	}
	sql := h.install
	if len(first) > 0 {
		sql = emit.Uninstall(&ir.Program{Views: first}) + "\n" + sql
	}
	if len(last) > 0 {
		sql += "\n" + emit.Uninstall(&ir.Program{Views: last})
	}
	return sql
}

// nextVersion follows the folder's habit, of timestamps or of a count.
func (f Folder) nextVersion(entries []entry, now time.Time) string {
	stamp := now.UTC().Format(timestampLayout)
	if len(entries) == 0 {
		return cmp.Or(f.Tool.first, stamp)
	}
	newest := entries[len(entries)-1]
	if then, err := time.Parse(timestampLayout, newest.digits); err == nil {
		return max(stamp, then.Add(time.Second).Format(timestampLayout))
	}
	return fmt.Sprintf("%0*d", len(newest.digits), newest.version+1)
}
