// Usage: client PORT. It does with go-redis what tests/cluster/client.py does.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

func insist(command func() (string, error)) string {
	for {
		if reply, err := command(); err == nil || errors.Is(err, redis.Nil) {
			return reply
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func main() {
	cluster := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{"127.0.0.1:" + os.Args[1]}})
	ctx := context.Background()
	var isOver atomic.Bool
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		isOver.Store(true)
	}()
	for round := 0; !isOver.Load(); round++ {
		for number := range 100 {
			key := fmt.Sprint("go:", number)
			found := insist(func() (string, error) { return cluster.Get(ctx, key).Result() })
			if round > 0 && found != fmt.Sprint(key, " ", round-1) {
				log.Fatalf("in round %d, %s is %q", round, key, found)
			}
			insist(func() (string, error) { return cluster.Set(ctx, key, fmt.Sprint(key, " ", round), 0).Result() })
		}
		fmt.Println("round", round)
		time.Sleep(200 * time.Millisecond)
	}
}
