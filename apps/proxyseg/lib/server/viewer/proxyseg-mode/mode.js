// The ProxySeg extension and mode, as OHIF registers them.
import { call, openCase } from "./api.js";
import { element } from "./dom.js";
import { Panel } from "./panel.js";
import { Session } from "./session.js";
import { PLANES, Views } from "./views.js";

const ID = "proxyseg";
const STACK = "@ohif/extension-default.sopClassHandlerModule.stack";
const root = element("div", { id: `${ID}-panel` });

// OHIF does not export its React, and one element that holds our own DOM is all that we need of it.
const holder = {
  $$typeof: Symbol.for("react.element"),
  type: "div",
  key: null,
  props: { style: { height: "100%" } },
  ref: (node) => node?.append(root),
};

const protocol = {
  id: ID,
  protocolMatchingRules: [],
  numberOfPriorsReferenced: 0,
  displaySetSelectors: { scan: { seriesMatchingRules: [] } },
  stages: [{
    viewportStructure: {
      layoutType: "grid",
      properties: {
        rows: 1,
        columns: 3,
        layoutOptions: [
          { x: 0, y: 0, width: 0.64, height: 1 },
          { x: 0.64, y: 0, width: 0.36, height: 0.5 },
          { x: 0.64, y: 0.5, width: 0.36, height: 0.5 },
        ],
      },
    },
    viewports: PLANES.map(({ name }) => ({
      viewportOptions: {
        viewportId: name,
        toolGroupId: ID,
        viewportType: "volume",
        orientation: name,
        initialImageOptions: { preset: "middle" },
        syncGroups: [{ type: "voi", id: ID, source: true, target: true }],
      },
      displaySets: [{ id: "scan" }],
    })),
  }],
};

export const extension = {
  id: ID,
  getPanelModule:
    () => [{ name: "panel", iconName: "tab-segmentation", label: "ProxySeg", component: () => holder }],
  getHangingProtocolModule: () => [{ name: ID, protocol }],
};

function addTools({ servicesManager, extensionManager }) {
  const tools = extensionManager.getModuleEntry("@ohif/extension-cornerstone.utilityModule.tools").exports;
  const { MouseBindings: mouse, KeyboardBindings: keys } = tools.Enums;
  const bindings = {
    WindowLevel: { mouseButton: mouse.Primary, modifierKey: keys.Ctrl },
    Pan: { mouseButton: mouse.Auxiliary },
    Zoom: { mouseButton: mouse.Secondary },
    StackScroll: { mouseButton: mouse.Wheel },
  };
  const active = Object.entries(bindings).map(([toolName, binding]) => ({ toolName, bindings: [binding] }));
  servicesManager.services.toolGroupService.createToolGroupAndAddTools(ID, { active });
}

async function start(services) {
  document.head.append(element("link", { rel: "stylesheet", href: new URL("style.css", import.meta.url) }));
  try {
    const session = new Session(await call("GET", "/viewer/case"));
    const views = new Views(session, services.cornerstoneViewportService);
    root.replaceChildren(new Panel(session, views).root);
    globalThis.proxyseg = { session, views };
  } catch (error) {
    const onwards = element("a", { href: "/" }, "Go to another case");
    root.replaceChildren(element("p", { role: "alert" }, error.message), onwards);
  }
}

export const mode = {
  id: ID,
  routeName: ID,
  displayName: "ProxySeg",
  extensions: {},
  hangingProtocol: ID,
  sopClassHandlers: [STACK],
  hotkeys: { name: ID, hotkeys: [] },
  isValidMode: ({ modalities }) => ({ valid: /CT|MR/.test(modalities), description: "It takes CT and MR." }),
  // The study list names a study, and the server knows which scan that is.
  onModeInit: ({ query }) => query.has("image") || openCase({ study: query.get("StudyInstanceUIDs") }),
  onModeEnter(managers) {
    if (new URLSearchParams(location.search).has("image")) {
      addTools(managers);
      start(managers.servicesManager.services);
    }
  },
  // A fresh page is the one sure way to free a volume and its listeners.
  onModeExit: () => location.pathname.endsWith(ID) || location.reload(),
  routes: [{
    path: ID,
    layoutTemplate: () => ({
      id: "@ohif/extension-default.layoutTemplateModule.viewerLayout",
      props: {
        rightPanels: [`${ID}.panelModule.panel`],
        viewports: [{
          namespace: "@ohif/extension-cornerstone.viewportModule.cornerstone",
          displaySetsToDisplay: [STACK],
        }],
      },
    }),
  }],
};
