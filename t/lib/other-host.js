// An edge on another host: a network namespace, whose loopback has servers of its own.
import { spawnSync } from 'node:child_process';
import net from 'node:net';
import path from 'node:path';
import { Edge } from './edge.js';
import { nginxBinary, nginxEnv } from './nginx-conf.js';
import { Process } from './process.js';
import { readText, repoPath } from './util.js';

const UNSHARE = process.getuid() === 0 ? ['--net'] : ['--net', '--map-root-user'];

/** The options of a test with such an edge. */
export const needsNamespaces = {
  skip: spawnSync('unshare', [...UNSHARE, 'true']).status !== 0 && 'needs a network namespace',
};

/** Passes each connection at one address to another. */
export function relay(from, to) {
  return net
    .createServer((client) => {
      const server = net.connect(to);
      for (const socket of [client, server]) {
        socket.on('error', () => {}).on('close', () => [client, server].forEach((s) => s.end()));
      }
      client.pipe(server).pipe(client);
    })
    .listen(from)
    .unref();
}

/**
 * Unix sockets carry everything across. `options.own` is the server that answers there at the
 * address of `options.servers[0]`; Redis must listen on a unix socket.
 */
export class OtherHostEdge extends Edge {
  spawn() {
    const [inward, outward] = ['in', 'out'].map((name) => path.join(this.dir, name));
    const loopback = (port) => ({ host: '127.0.0.1', port });
    const relays = [
      [{ path: inward }, loopback(this.port)],
      [loopback(this.options.servers[0].port), { path: outward }],
    ];
    relay(loopback(this.port), { path: inward });
    relay({ path: outward }, loopback(this.options.own.port));

    const script = `import { spawn } from 'node:child_process';
      import { relay } from '${repoPath('t/lib/other-host.js')}';
      for (const [from, to] of ${JSON.stringify(relays)}) relay(from, to);
      const [, ...args] = process.argv;
      const env = { ...process.env, ...${JSON.stringify(nginxEnv)} };
      const nginx = spawn('${nginxBinary}', args, { stdio: 'inherit', env });
      process.on('SIGQUIT', () => nginx.kill('SIGQUIT'));
      nginx.on('exit', (code) => process.exit(code));`;
    const node = [process.execPath, '--input-type=module', '--eval', script, '--'];
    const inside = ['sh', '-c', 'ip link set lo up && exec "$@"', 'sh', ...node];

    const args = this.configure();
    this.logStart = readText(this.log).length;
    return new Process('unshare', [...UNSHARE, ...inside, ...args], {
      cwd: this.dir,
      log: this.log,
    });
  }

  /** The relay in front of it goes on listening. */
  silent() {}
}
