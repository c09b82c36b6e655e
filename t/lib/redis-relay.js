// A TCP relay between one edge and one Redis, which can hold up what passes.
import { createHash } from 'node:crypto';
import fs from 'node:fs';
import net from 'node:net';
import { freePort, listen, repoPath, waitFor } from './util.js';

const firstLine = (script) =>
  fs.readFileSync(repoPath(`src/store/lua/${script}.lua`), 'latin1').split('\n')[0];

/** The scripts that a piece of the stream runs. Each is sent whole once, and then by its hash. */
function scriptsIn(text, sources) {
  return [...text.matchAll(/\r\nEVAL(SHA)?\r\n\$(\d+)\r\n/g)].map((match) => {
    const start = match.index + match[0].length;
    const word = text.slice(start, start + Number(match[2]));
    if (match[1]) return sources.get(word) ?? '';
    sources.set(createHash('sha1').update(word, 'latin1').digest('hex'), word);
    return word;
  });
}

class Relay {
  #links = new Set();
  #cut = false;
  #sources = new Map();
  #trap;

  /** Changes the text of replies, for a sentinel that must name other relays. */
  rewrite = (text) => text;

  constructor(redis, port) {
    Object.assign(this, { redis, port, name: `relay to ${redis.name}` });
    this.url = `redis://127.0.0.1:${port}`;
    this.server = net.createServer({ noDelay: true }, (edge) => this.#join(edge));
  }

  #join(edge) {
    const redis = net.connect({ port: this.redis.port, host: '127.0.0.1', noDelay: true });
    const close = () => {
      this.#links.delete(link);
      edge.destroy();
      redis.destroy();
    };
    const link = { edge, redis, close };
    this.#links.add(link);

    edge.on('data', (chunk) => {
      for (const source of scriptsIn(chunk.toString('latin1'), this.#sources)) {
        if (this.#trap?.(source)) redis.pause();
      }
      if (!this.#cut) redis.write(chunk);
    });
    redis.on('data', (chunk) => {
      if (!this.#cut) edge.write(this.rewrite(chunk.toString('latin1')), 'latin1');
    });
    for (const socket of [edge, redis]) socket.on('error', close).on('close', close);
  }

  /** Drops everything without a word, as a broken network does. */
  cut() {
    this.#cut = true;
  }

  mend() {
    this.#cut = false;
    this.#links.forEach(({ close }) => close());
  }

  /** Keeps what the edge sends from Redis, until the returned function is called. */
  delay() {
    this.#links.forEach(({ edge }) => edge.pause());
    return () => this.#links.forEach(({ edge }) => edge.resume());
  }

  /** Lets Redis run a script for the nth time from now, and keeps the reply until release(). */
  hold(script, nth = 1) {
    const line = firstLine(script);
    this.#trap = (source) => source.includes(line) && --nth === 0;
    return {
      reached: () => waitFor(() => nth <= 0, `the script "${script}"`),
      release: () => this.#links.forEach(({ redis }) => redis.resume()),
    };
  }

  kill() {
    this.mend();
    return new Promise((resolve) => this.server.close(() => resolve()));
  }
}

export async function redisRelay(lab, redis) {
  const relay = new Relay(redis, await freePort());
  await listen(relay.server, { port: relay.port, host: '127.0.0.1' });
  lab.services.push(relay);
  return relay;
}
