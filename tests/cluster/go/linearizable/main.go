// Reads the operations on one key as JSON, and prints Porcupine's verdict: Ok, Illegal or Unknown.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"math"
	"os"
	"time"

	"github.com/anishathalye/porcupine"
)

// An operation reads the key, and at the same moment writes it unless Wrote is empty.
type operation struct {
	Wrote string
	// Read is nil if no reply has come, so that the operation may take effect at any later time, or never.
	Read       *string
	Start, End int64
}

var register = porcupine.Model{
	Init: func() any { return "" },
	Step: func(state, input, _ any) (bool, any) {
		it := input.(operation)
		isPossible := it.Read == nil || *it.Read == state
		if it.Wrote == "" {
			return isPossible, state
		}
		return isPossible, it.Wrote
	},
}

func main() {
	var operations []operation
	if err := json.NewDecoder(os.Stdin).Decode(&operations); err != nil {
		log.Fatal(err)
	}
	var history []porcupine.Operation
	for _, it := range operations {
		if it.Read == nil {
			it.End = math.MaxInt64
		}
		history = append(history, porcupine.Operation{Input: it, Call: it.Start, Return: it.End})
	}
	fmt.Println(porcupine.CheckOperationsTimeout(register, history, 10*time.Minute))
}
