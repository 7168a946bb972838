package output

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/trellisc/trellisc/emit"
	"github.com/trellisc/trellisc/internal/lib/naming"
	"github.com/trellisc/trellisc/ir"
)

// The files that hold all views at once.
const (
	InstallName   = "install.sql"
	UninstallName = "uninstall.sql"
)

const (
	sqlSuffix, planSuffix = ".sql", ".plan.txt"
	planStart             = "view "
	attributesName        = ".gitattributes"
	// maxStem leaves room for a suffix within the 255 bytes of a file's name.
	maxStem = 200
)

const attributes = "# " + Header + `
# These files only repeat each view's own SQL and the fixed SQL of trellisc, so review tools may fold them.
/install.sql linguist-generated gitlab-generated
/uninstall.sql linguist-generated gitlab-generated
`

// deviceName matches the names that Windows cannot check out, and that a Go module therefore may not hold.
var deviceName = regexp.MustCompile(`(?i)^(con|prn|aux|nul|com[0-9]|lpt[0-9])(\.|$)`)

// AddViews adds to files what a colleague reviews: each view's plan and SQL, and the .gitattributes
// that folds the rest. It returns a note for each name that something else in dir has taken.
func AddViews(dir string, files map[string][]byte, program *ir.Program) (notes []string) {
	// Names are compared in lower case, as some file systems do.
	taken := map[string]bool{InstallName: true, UninstallName: true}
	entries, _ := os.ReadDir(dir) // Plan reports a folder that cannot be read.
	for _, entry := range entries {
		path := filepath.Join(dir, entry.Name())
		if !isOurs(path) && !isPlanOf(program, path) {
			taken[strings.ToLower(entry.Name())] = true
		}
	}
	// A view's file should not change hands when another view moves in the input.
	views := slices.SortedFunc(slices.Values(program.Views), func(a, b *ir.View) int { return strings.Compare(b.Name.String(), a.Name.String()) })
	for _, view := range views {
		wish := fileStem(view.Name)
		stem := wish
		for number := 1; taken[strings.ToLower(stem)+sqlSuffix] || taken[strings.ToLower(stem)+planSuffix]; number++ {
			if stem = wish + ".view"; number > 1 {
				stem += fmt.Sprint(number)
			}
		}
		if stem != wish {
			notes = append(notes, fmt.Sprintf("note: the files of %s are %s%s and %[2]s%[4]s, as the name %s is taken in %s",
				view.Name, stem, sqlSuffix, planSuffix, wish, dir))
		}
		taken[strings.ToLower(stem)+sqlSuffix] = true
		files[stem+sqlSuffix] = []byte("-- " + Header + "\n--\n-- This is for review: install.sql or a migration runs it.\n\n" + emit.ViewScript(view).SQL)
		files[stem+planSuffix] = []byte(view.Explain())
	}
	switch {
	case files[InstallName] == nil:
	case taken[attributesName]:
		notes = append(notes, fmt.Sprintf("note: %s is yours, so it is left as it is; to have reviews fold install.sql, mark it linguist-generated there",
			filepath.Join(dir, attributesName)))
	default:
		files[attributesName] = []byte(attributes)
	}
	return notes
}

// isPlanOf recognises a plan whose SQL file has been deleted.
func isPlanOf(program *ir.Program, path string) bool {
	if !strings.HasSuffix(path, planSuffix) {
		return false
	}
	text, err := os.ReadFile(path)
	return err == nil && slices.ContainsFunc(program.Views, func(view *ir.View) bool { return string(text) == view.Explain() })
}

// fileStem is a view's name, after its schema unless that is public, in characters that are safe in a path.
func fileStem(view ir.Name) string {
	safe := func(name string) string {
		return strings.Map(func(r rune) rune {
			if unicode.IsLetter(r) || ('0' <= r && r <= '9') {
				return r
			}
			return '_'
		}, name)
	}
	stem := safe(view.Name)
	if view.Schema != "public" {
		stem = safe(view.Schema) + "." + stem
	}
	if deviceName.MatchString(stem) {
		stem = "_" + stem
	}
	return naming.Cut(stem, maxStem)
}

// ViewsLost counts the views whose files the changes remove, while those of other views stay.
func ViewsLost(changes []Change, files map[string][]byte) int {
	lost := func(suffix string) (count int) {
		var wanted bool
		for name := range files {
			wanted = wanted || strings.HasSuffix(name, suffix)
		}
		for _, change := range changes {
			if wanted && change.New == nil && strings.HasSuffix(change.Path, suffix) && !movedPlan(change, files) {
				count++
			}
		}
		return count
	}
	return max(lost(planSuffix), lost("_view.go"))
}

// movedPlan reports whether a view's plan only changes its file. Its first line names the view.
func movedPlan(change Change, files map[string][]byte) bool {
	first, _, _ := bytes.Cut(change.Old, []byte("\n"))
	for _, text := range files {
		if line, _, _ := bytes.Cut(text, []byte("\n")); bytes.HasPrefix(first, []byte(planStart)) && bytes.Equal(line, first) {
			return true
		}
	}
	return false
}
