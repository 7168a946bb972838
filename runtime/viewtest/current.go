// Package viewtest lets an application's own tests check its maintained views.
// Like the runtime, it needs no cgo.
package viewtest

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	programVariable = "TRELLISC"
	toolPath        = "github.com/trellisc/trellisc/cmd/trellisc"
)

// Current fails the test, with a diff, unless the generated files are what
// `trellisc compile` would write now. The arguments are that command's, with
// paths from the test's folder.
//
// It runs the program named by the environment variable TRELLISC, else the
// module's `go tool trellisc`, else the trellisc on PATH.
func Current(t testing.TB, arguments ...string) {
	t.Helper()
	program, err := findCompiler(t.Context())
	if err != nil {
		t.Errorf("cannot check the generated files: %v", err)
		return
	}
	noteInputs(arguments)
	command := exec.CommandContext(t.Context(), program[0], slices.Concat(program[1:], []string{"compile", "--check"}, arguments)...)
	// The compiler needs cgo to build, even where the application is tested without it.
	command.Env = append(os.Environ(), "CGO_ENABLED=1")
	if printed, err := command.CombinedOutput(); err != nil {
		t.Errorf("trellisc compile --check: %v\n%s", err, printed)
	}
}

func findCompiler(ctx context.Context) ([]string, error) {
	if named := os.Getenv(programVariable); named != "" {
		path, err := exec.LookPath(named)
		if err != nil {
			return nil, fmt.Errorf("%s names no program: %w", programVariable, err)
		}
		return []string{path}, nil
	}
	if tools, err := exec.CommandContext(ctx, "go", "tool").Output(); err == nil && strings.Contains(string(tools), toolPath) {
		return []string{"go", "tool", toolPath}, nil
	}
	if path, err := exec.LookPath("trellisc"); err == nil {
		return []string{path}, nil
	}
	return nil, errors.New("trellisc is not found: run `go get -tool " + toolPath + "`, put it on PATH, or set " + programVariable + " to its path")
}

// noteInputs lists the folders that the compiler will read. go test reuses a
// result until a file that the test process itself looked at has changed.
func noteInputs(arguments []string) {
	for _, path := range arguments {
		if _, value, found := strings.Cut(path, "="); found && strings.HasPrefix(path, "-") {
			path = value
		}
		info, err := os.Stat(path)
		switch {
		case err != nil:
		case info.IsDir():
			_ = filepath.WalkDir(path, func(string, fs.DirEntry, error) error { return nil })
		default:
			for _, folder := range []string{".", "views", "migrations"} {
				_, _ = os.ReadDir(filepath.Join(filepath.Dir(path), folder))
			}
		}
	}
}
