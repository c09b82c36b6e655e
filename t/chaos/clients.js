// The clients, which note each thing they try in `steps`, and the ways in which they behave.
import http from 'node:http';
import { initialize, notification, request, toolCall } from '../lib/client.js';
import { sessionless } from '../lib/generations.js';
import { connect } from '../lib/official.js';
import { rotate, sleep, times } from '../lib/util.js';

/** An official client waits in vain for an answer whose stream was cut. */
const PATIENCE = 10_000;

/** How long a client keeps the connection of a call that it has cancelled. */
const LINGERING = 2500;

const giveUp = () =>
  sleep(PATIENCE, null, { ref: false }).then(() => Promise.reject(new Error('timed out')));

function settle(answer) {
  if (answer.state !== 'ended') throw new Error('the connection was reset');
  if (answer.status === 200 && !answer.message?.error) return answer;
  throw new Error(`status ${answer.status} ${answer.text}`);
}

function sessionlessPeer(edges, headers) {
  const next = rotate(edges);
  const call = (_, args) =>
    sessionless('tools/call', { name: 'whoami', arguments: args }, { headers });
  return {
    call: async (...args) => settle(await request(next(), call(...args))).value,
    terminate: () => {},
    close: () => {},
  };
}

/** Resolves to the tool's result if that came first. The call's tag is in the access log. */
async function callAndCancel(session, args, delay) {
  const body = toolCall('sleep', args);
  const agent = new http.Agent();
  const done = session.post(body, { agent, headers: { 'x-call': args.tag } });
  done.catch(() => {}); // it is awaited later

  try {
    await sleep(delay);
    const answer = await session.post(
      notification('notifications/cancelled', { requestId: body.id }),
    );
    if (answer.status !== 202) settle(answer);
    const last = await Promise.race([done, sleep(LINGERING)]);
    return last && last.reason !== 'cancelled' ? settle(last).value : undefined;
  } finally {
    agent.destroy(); // also if no header has come
  }
}

/** The official clients hold a stream open, which alone keeps a session alive. This one does not. */
async function plainPeer(edges, headers) {
  const session = await initialize(edges, { headers });
  return {
    call: async (name, args) => settle(await session.call(name, args)).value,
    cancel: (args, delay) => callAndCancel(session, args, delay),
    terminate: async () => settle(await session.delete()),
    close: () => {},
  };
}

function officialPeer(edges, headers, sdk) {
  // A client that failed to connect may never finish closing, so nothing waits for that.
  const lab = { closeFirst: (close) => edges[0].lab.closeFirst(() => void close()) };
  const targets = edges.map(({ url, port }) => ({ lab, url, port }));
  return connect(targets, { sdk, headers });
}

/** One session. Each of its requests carries its name, which the servers' ledgers keep. */
export class Client {
  steps = [];

  constructor(world, kind) {
    this.name = `${kind}${world.clients.push(this)}`;
  }

  /** Resolves to undefined if the connection fails. Without `sdk`, the client holds no stream. */
  static async open(world, kind, { sdk, edges = world.edges } = {}) {
    const client = Object.assign(new Client(world, kind), { holdsStream: Boolean(sdk) });
    const headers = { 'x-client': client.name };
    const { error } = await client.#step({ action: 'open' }, async () => {
      const peer = kind === 'sessionless' ? sessionlessPeer : sdk ? officialPeer : plainPeer;
      client.#peer = await peer(edges, headers, sdk);
      if (client.steps[0].error) client.#peer.close();
    });
    return error ? undefined : client;
  }

  #peer;

  async #step(step, attempt) {
    this.steps.push(Object.assign(step, { start: Date.now() }));
    try {
      step.result = await Promise.race([attempt(), giveUp()]);
    } catch (error) {
      const text = `${error.message} ${error.cause ?? ''} ${JSON.stringify(error.data) ?? ''}`;
      step.error = text.trim();
      step.reason = /reason\\?":\\?"(\w+)/.exec(text)?.[1];
      step.gone = /Session not found|"status":404|terminate session: Not Found/.test(text);
    }
    step.end = Date.now();
    return step;
  }

  get gone() {
    return this.steps.at(-1).gone;
  }

  call(ms = 0, tag = `${this.name}-${this.steps.length}`) {
    return this.#step({ action: 'call', tag, ms }, () => this.#peer.call('sleep', { ms, tag }));
  }

  /** Calls, and cancels after `delay`. */
  cancel(ms, delay, tag = `${this.name}-${this.steps.length}`) {
    return this.#step({ action: 'cancel', tag, ms }, () => this.#peer.cancel({ ms, tag }, delay));
  }

  async leave({ terminate } = {}) {
    if (terminate && !this.gone) {
      await this.#step({ action: 'delete' }, async () => void (await this.#peer.terminate()));
    }
    this.#peer.close();
  }
}

/** What a client does with its session. `rest` sleeps, and says whether to go on. */
const HABITS = {
  async steady(client, { dice, rest }) {
    while (!client.gone && (await rest(dice.between(100, 500)))) {
      await client.call(dice.between(0, 200));
    }
  },

  async brief(client, { dice }) {
    await times(dice.between(0, 3), () => client.gone || client.call(dice.between(0, 50)), 1);
  },

  async sessionless(client, { dice, rest }) {
    while (await rest(dice.between(100, 500))) await client.call();
  },

  /** Its calls last longer than the idle timeout. */
  async slow(client, { dice, rest, idle }) {
    while (!client.gone && (await rest(200))) await client.call(idle + dice.between(500, 1500));
  },

  /** Cancels calls as they wait, run or end. Its session must serve the next one. */
  async impatient(client, { dice }) {
    for (let left = 3; left > 0 && !client.gone; left--) {
      await client.cancel(dice.pick([100, 600, 2000]), dice.between(0, 500));
      if (!client.gone) await client.call();
    }
  },

  /** Comes back at about the time when its session is due. */
  async late(client, { dice, rest, idle }) {
    do await client.call();
    while (!client.gone && (await rest(idle + dice.between(-1000, 2000))));
  },

  /** Only its stream keeps the session. */
  async quiet(client, { rest }) {
    await client.call();
    await rest(Infinity);
    await client.call();
  },
};

/** Starts clients that come and go until the function that this resolves to is called. */
export async function startClients(world, dice, sdk) {
  // Loading an SDK holds up this process, and with it the relays to Redis.
  await (await officialPeer(world.edges, { 'x-client': 'first' }, sdk)).terminate();

  let stop;
  const stopped = new Promise((resolve) => (stop = resolve));
  const cast = [
    ...['steady', 'steady', 'brief', 'quiet', 'quiet', 'quiet'].map((habit) => [habit, sdk]),
    ...['steady', 'brief', 'slow', 'slow', 'late', 'late', 'late', 'sessionless'].map((habit) => [
      habit,
    ]),
    ['impatient'],
    ['impatient'],
  ];
  let running = true;
  const rest = async (ms) => {
    await Promise.race([stopped, sleep(Math.min(ms, 3_600_000), null, { ref: false })]);
    return running;
  };

  const lanes = cast.map(async ([habit, sdk], lane) => {
    const own = dice(lane);
    while (await rest(own.between(100, 600))) {
      const edges = own.shuffle(world.edges).slice(own.pick([0, 0, 1]));
      const client = await Client.open(world, habit, { sdk, edges });
      if (!client) continue;
      await HABITS[habit](client, { dice: own, rest, idle: world.idle });
      await client.leave({ terminate: own.pick([true, false]) });
    }
  });

  const finish = () => {
    running = false;
    stop();
    return Promise.all(lanes);
  };
  world.lab.closeFirst(() => void finish());
  return finish;
}
