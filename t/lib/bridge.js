import { Backend } from './backends.js';
import { Process } from './process.js';
import { repoPath } from './util.js';

const quote = (word) => `'${word.replaceAll("'", `'\\''`)}'`;

/** supergateway, which runs t/servers/stdio.js once for each session. */
export class BridgeBackend extends Backend {
  spawn() {
    const child = [process.execPath, repoPath('t/servers/stdio.js'), this.settings];
    const args = [
      ...['--import', repoPath('t/servers/bridge-host.js')],
      repoPath('node_modules/supergateway/dist/index.js'),
      ...['--stdio', `exec ${child.map(quote).join(' ')}`, '--port', String(this.port)],
      ...['--outputTransport', 'streamableHttp', '--stateful', '--logLevel', 'none'],
    ];
    return new Process(process.execPath, args, { log: this.log, ipc: true });
  }
}
