import { follow } from './util.js';

/** What a backend has seen, read from the file of JSON lines that it appends to. */
export class Ledger {
  #all;
  #start = 0;
  #earlier = new Set();

  constructor(file) {
    this.file = file;
    this.#all = follow(file, JSON.parse);
  }

  /** Hides everything so far, for a backend that several tests share. */
  reset() {
    this.#start = this.#all().length;
  }

  /** The same, between tests: a busy backend may yet read what the last test's edges sent. */
  forget() {
    this.reset();
    const before = this.#all().slice(0, this.#start);
    this.#earlier = new Set(
      before.flatMap(({ type, session }) => (type === 'open' ? session : [])),
    );
  }

  /** Events of one type whose fields have the given values. Each has `time`, as Date.now(). */
  events(type, fields = {}) {
    const wanted = Object.entries({ type, ...fields });
    return this.#all()
      .slice(this.#start)
      .filter((event) => wanted.every(([name, value]) => event[name] === value));
  }

  /** Every HTTP request: { method, url, headers, session, rpc }, rpc being the JSON-RPC method. */
  requests(fields) {
    const reopened = new Set(this.opened());
    return this.events('request', fields).filter(
      ({ session }) => !this.#earlier.has(session) || reopened.has(session),
    );
  }

  /** The DELETE requests, accepted or not, for one backend session id or for all. */
  deletes(session) {
    return this.requests({ method: 'DELETE', ...(session && { session }) });
  }

  /** Every tool call that began to run: { tool, tag, session }. */
  calls(fields) {
    return this.events('call', fields);
  }

  /** The backend's ids of all sessions that it opened. */
  opened() {
    return this.events('open').map((event) => event.session);
  }

  /** The ids of the sessions that the current process opened and has not closed. */
  live() {
    const live = new Set();
    for (const { type, session } of this.#all().slice(this.#start)) {
      if (type === 'exit') live.clear();
      if (type === 'open') live.add(session);
      if (type === 'close') live.delete(session);
    }
    return [...live];
  }

  /** The most sessions that were open at one time. */
  peak() {
    const closes = this.events('close').map(({ time }) => time);
    const held = ({ time }, i) => i + 1 - closes.filter((closed) => closed <= time).length;
    return Math.max(...this.events('open').map(held));
  }

  /** GET streams that were answered 200: { open, peak, total }. */
  streams() {
    const counts = { open: 0, peak: 0, total: 0 };
    this.#all().forEach(({ type }, i) => {
      if (type === 'exit') counts.open = 0;
      if (type === 'stream-close') counts.open--;
      if (type === 'stream-open') counts.open++;
      if (i < this.#start) return;
      if (type === 'stream-open') counts.total++;
      counts.peak = Math.max(counts.peak, counts.open);
    });
    return counts;
  }
}
