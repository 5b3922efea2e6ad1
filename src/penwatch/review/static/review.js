// Entry point: shows the tab that the URL fragment selects.
import { $, catchErrors } from "./common.js";
import { openPensTab } from "./pens.js";
import { openVerdictsTab } from "./verdicts.js";

const TAB_LOADERS = { verdicts: openVerdictsTab, pens: openPensTab };

const openActiveTab = catchErrors(async () => {
  const activeTab = location.hash === "#pens" ? "pens" : "verdicts";
  for (const name of Object.keys(TAB_LOADERS)) {
    $(`${name}-tab`).hidden = name !== activeTab;
    document.querySelector(`nav [href="#${name}"]`).ariaCurrent = name === activeTab ? "page" : null;
  }
  await TAB_LOADERS[activeTab]();
});

addEventListener("hashchange", openActiveTab);
openActiveTab();
