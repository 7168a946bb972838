package emit

import (
	"github.com/trellisc/trellisc/emit/internal/gogen"
	"github.com/trellisc/trellisc/ir"
)

// Go returns the files, by name, of a Go package that installs and reads the program's views.
// They belong in one folder with the result of Install, which they embed as install.sql.
func Go(program *ir.Program, packageName string) (map[string][]byte, error) {
	return gogen.Package(program, gogen.Options{Name: packageName, Fingerprint: Fingerprint, Install: true})
}

// GoWithoutInstall is [Go] for views that only migrations install. The package embeds nothing, and so cannot install them.
func GoWithoutInstall(program *ir.Program, packageName string) (map[string][]byte, error) {
	return gogen.Package(program, gogen.Options{Name: packageName, Fingerprint: Fingerprint})
}
